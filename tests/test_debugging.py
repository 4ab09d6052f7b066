"""Finding a NaN."""

import math
import threading

import pytest

from tydiff import Cpu, NanError, detect_nan, grad, jvp


def test_it_names_the_first_op_and_the_users_line(dev):
    x = dev.tensor([-1, 2])
    with pytest.raises(NanError, match=r"^rsqrt: gave a NaN.*test_debugging\.py:\d+: x\.tanh\(\)\.rsqrt"), detect_nan():
        x.tanh().rsqrt().exp()
    assert math.isnan(x.log().sum().item())


@pytest.mark.parametrize("run", [lambda f, x: f(x.leaky_trace()).backward(), grad])
def test_it_names_the_op_whose_backward_gave_it(dev, run):
    def norm(x):
        squares = x.square()
        return squares.sum().sqrt()

    with pytest.raises(NanError, match=r"^square: gave a NaN in the backward.*squares = x\.square"), detect_nan():
        run(norm, dev.zeros((2,)))


def test_it_says_when_the_data_held_it(dev):
    with pytest.raises(NanError, match="held one already"), detect_nan():
        dev.tensor([math.nan]).exp()


def test_it_changes_no_result(dev):
    x = dev.tensor([1, 2])
    with detect_nan():
        assert grad(lambda v: v.sort()[1:].square().mean(), x).tolist() == [0, 4]
        assert jvp(lambda v: v * v, x, x)[1].tolist() == [2, 8]


def test_other_threads_are_not_watched():
    results = []
    with detect_nan():
        thread = threading.Thread(target=lambda: results.append(Cpu().tensor(-1).log().item()))
        thread.start()
        thread.join()
    assert math.isnan(results[0])
