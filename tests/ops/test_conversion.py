import numpy as np
import pytest

from tests.ops.table import NAMES, Row, table
from tests.ops.values import (
    DTYPES,
    FLOATS,
    INF,
    NAN,
    Batch,
    Items,
    assert_equal,
    each,
    gradient,
    numpy_dtype,
    refusals,
    strided,
)
from tydiff import Cpu, DeviceError, DtypeError, Index, ShapeError, boolean, concat, f16, f32, f64, i8, i64, jvp, u8
from tydiff.losses import cross_entropy

test_table = table(
    Row("realize", "n3->nb", lambda x: x.realize((x.shape[0], NAMES["b"](3))), lambda t, x: x + 0),
    Row("astype", "nb->nb", lambda x: x.astype(f64).square().astype(x.dtype), lambda t, x: x.square()),
    Row("to", "nb->nb", lambda x: x.to(Cpu()).square().to(x.device), lambda t, x: x.square()),
    Row("zeros_like", "nb->nb", lambda x: x.zeros_like() + x, lambda t, x: x + 0),
    Row("ones_like", "b->2b", lambda x: x.ones_like((2, 3)) * x, lambda t, x: x.expand(2, 3)),
)


@each("source", DTYPES)
def test_every_dtype_converts_to_every_other(dev, source):
    x = strided(dev, np.array([[0, 1], [1, 0]], numpy_dtype(source)))
    for target in DTYPES:
        assert x.astype(target).dtype is target
        assert_equal(x.astype(target), np.array([[0, 1], [1, 0]], numpy_dtype(target)))


def test_conversions_cut_wrap_and_overflow(dev):
    assert dev.tensor([1.9, -1.9]).astype(i8).tolist() == [1, -1]
    assert dev.tensor([257, -1], dtype=i64).astype(u8).tolist() == [1, 255]
    assert dev.tensor([0.5, NAN, -0.0]).astype(boolean).tolist() == [True, True, False]
    assert dev.tensor([1e6]).astype(f16).tolist() == [INF]
    assert (dev.arange(3).astype(i64) - 1).tolist() == [-1, 0, 1]


@each("source", FLOATS)
@each("target", FLOATS)
def test_a_gradient_has_the_dtype_of_its_tensor(dev, source, target):
    x = dev.tensor([1, 2], dtype=source)
    assert_equal(gradient(lambda x: x.astype(target).square(), x), np.array([2, 4], numpy_dtype(source)))
    assert_equal(jvp(lambda x: x.astype(target).square(), x, x)[1], np.array([2, 8], numpy_dtype(target)))


def test_no_gradient_passes_through_integers(dev):
    assert gradient(lambda x: x.astype(i64).astype(f32) * x, dev.tensor([2.5])).tolist() == [2]


def test_constants_like_a_tensor_keep_its_kind_of_tape(dev):
    x = dev.ones((Batch(2),), f64)
    for like, tape in ((x, "NoneTape"), (x.leaky_trace(), "OwnedTape")):
        for made in (like.zeros_like(), like.ones_like((Batch(2),))):
            assert repr(made).startswith("Tensor[(Batch=2,), f64") and tape in repr(made)


def test_an_index_keeps_its_axis_on_another_device(dev):
    moved = dev.arange(Items(2)).to(Cpu())
    assert (moved.dtype, moved.device, moved.tolist()) == (Index(Items(2)), Cpu(), [0, 1])


@pytest.mark.parametrize("dev", ["stand_in", "cuda"], indirect=True)
def test_no_op_mixes_two_devices(dev):
    here, there, index = dev.ones((2,)), Cpu().ones((2,)), Cpu().arange(2)
    for name, call in {
        "add": lambda: here + there,
        "lt": lambda: here < there,
        "choose": lambda: (there > 0).choose(here, 0),
        "masked_fill": lambda: here.masked_fill(there > 0, 0),
        "matmul": lambda: here @ there,
        "concat": lambda: concat((here, there)),
        "sort": lambda: here.sort(key=lambda _: there),
        "gather": lambda: here.gather(index),
        "scatter": lambda: here.scatter(dev.arange(2), there),
        "segment_sum": lambda: here.segment_sum(index),
        "cross_entropy": lambda: cross_entropy(here, index[0]),
    }.items():
        with pytest.raises(DeviceError, match=rf"^{name}: the operands are on .*; move one with to\(device\)"):
            call()


test_bad_input = refusals(
    (lambda dev: dev.ones((2, 3)).realize((Batch(3), 2)), ShapeError, "realize: …shape (2, 3), not (Batch=3, 2)"),
    (lambda dev: dev.ones((2,)).realize((2, 1)), ShapeError, "realize: the data has shape (2,), not (2, 1)"),
    (lambda dev: dev.ones((2,)).astype(np.float32), DtypeError, "astype: …is not a tydiff dtype; use one such as"),
    (lambda dev: dev.ones((2,), i64).astype(Index[Items]), DtypeError, "astype: can't make an Index…as_index(n)"),
    (lambda dev: dev.ones((2,), i64).astype(dev.arange(1).dtype), DtypeError, "astype: can't make an Index"),
    (lambda dev: dev.arange(1).ones_like(), DtypeError, "ones_like: Index[1] can't hold 1"),
    (lambda dev: dev.ones((2,)).to("cuda"), DeviceError, "to: takes a device, such as Cpu() or Cuda(), got 'cuda'"),
    (lambda dev: dev.ones((2,)).to(f64), DeviceError, "to: …for a dtype use astype"),
)
