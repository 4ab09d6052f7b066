"""Bounds on memory and on work. Work is counted in bytes allocated and lines run, so no test depends on a clock."""

import sys
import tracemalloc

import numpy as np
import pytest

from tests.ops.values import Kinds, assert_equal, each, gradient, ints, on_cpu
from tydiff import cpu, f32, f64, hvp, losses

pytestmark = on_cpu


class Meter:
    """The `peak` of memory, the `lines` run, and all that was `allocated`: the sum of each line's own peak."""

    def __enter__(self):
        self.limit, self.tracer = cpu.get_pool_limit(), sys.gettrace()
        cpu.set_pool_limit(0)
        self.peak = self.allocated = self.lines = self.held = 0
        tracemalloc.start()
        sys.settrace(self.step)
        return self

    def step(self, *_):
        held, peak = tracemalloc.get_traced_memory()
        self.allocated += max(peak - self.held, 0)
        self.peak, self.held, self.lines = max(self.peak, peak), held, self.lines + 1
        tracemalloc.reset_peak()
        return self.step

    def __exit__(self, *_):
        sys.settrace(self.tracer)
        self.step()
        tracemalloc.stop()
        cpu.set_pool_limit(self.limit)


def test_the_meter_sees_what_an_op_allocates_and_frees(dev):
    x = dev.ones((250_000,))
    with Meter() as meter:
        for _ in range(5):
            x.exp()
    assert 1e6 <= meter.peak < 1.1e6 and 5e6 <= meter.allocated < 5.5e6


@each("dtype", [f32, f64])
@each("distinct", [10, 400_000])
def test_unique_and_its_backward_take_linear_memory_and_no_python_loop(dev, dtype, distinct):
    n = 400_000
    values = np.random.default_rng(0).integers(distinct, size=n)
    x = dev.tensor(values, dtype=dtype)
    with Meter() as meter:
        g = gradient(lambda x: x.unique(Kinds), x)
    assert meter.peak < 80 * n and meter.allocated < 200 * n and meter.lines < 3000
    assert np.array_equal(np.flatnonzero(g.numpy()), np.sort(np.unique(values, return_index=True)[1]))


def test_unique_slices_are_not_compared_in_pairs(dev):
    x = dev.sample_indices((20_000, 3), 30).astype(f32)
    with Meter() as meter:
        gradient(lambda x: x.unique(Kinds, 0), x)
    assert meter.peak < 150 * len(x) and meter.lines < 3000


READS = {
    "gather": lambda x, i: x.gather(ints(x, [i, i])),
    "gather_nd": lambda x, i: x.gather_nd(ints(x, [[i, 0]])),
    "gather_elements": lambda x, i: x.gather_elements(ints(x, [[i] * 100]), 0),
    "row": lambda x, i: x[i],
    "narrow": lambda x, i: x.narrow(0, i, 2),
}


@pytest.mark.parametrize("name", READS)
@each("transposed", [False, True])
def test_many_reads_of_one_input_cost_its_size_once(dev, name, transposed):
    x, size = dev.ones((100, 10_000)).transpose() if transposed else dev.ones((10_000, 100)), 4e6

    def loss(x):
        return sum(READS[name](x, i).square().sum() for i in range(8))

    with Meter() as meter:
        loss(x.leaky_trace()).backward().get(x)
    assert size <= meter.allocated < 2 * size
    with Meter() as meter:
        hvp(loss, x, x)
    assert meter.allocated < 4 * size


def test_the_work_of_n_slices_is_linear(dev):
    def cost(n):
        x = dev.ones((n, 500))
        with Meter() as meter:
            g = gradient(lambda x: sum(x), x)
        assert_equal(g, x.numpy())
        return np.array([meter.lines, meter.allocated])

    assert (cost(100) < 4.5 * cost(25)).all()


def test_cross_entropy_makes_no_one_hot(dev):
    x, labels = dev.zeros((20, 50_000)), ints(dev, np.arange(20))
    with Meter() as meter:
        losses.cross_entropy(x.leaky_trace(), labels).backward()
    assert meter.peak < 3.2 * 4e6


def test_scatter_mul_does_not_pair_its_duplicates(dev):
    updates, index = dev.ones((20_000,)), ints(dev, np.zeros(20_000))
    with Meter() as meter:
        g = gradient(lambda u: dev.full((1,), 2).scatter(index, u, op="mul"), updates)
    assert meter.peak < 150 * len(updates) and meter.lines < 10_000
    assert set(g.tolist()) == {2}


def test_movement_and_a_bad_index_allocate_nothing(dev):
    x = dev.ones((1000, 1000))
    with Meter() as meter:
        x.transpose().broadcast(50, 0)[3:, ::2].flip().narrow(0, 1, 9)
        x.reshape((10, 100_000)).split(5)
        with pytest.raises(IndexError):
            x.scatter(ints(dev, [1000]), 0)
    assert meter.peak < 1e5
