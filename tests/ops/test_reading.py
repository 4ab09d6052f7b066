import copy
import pickle

import numpy as np
import pytest

from tests.ops.values import DTYPES, Batch, Items, assert_bits, awkward, each, gradient, ints, layouts, refusals
from tests.support import through_pickle
from tydiff import Cpu, DtypeError, Index, ShapeError, TapeError, boolean, f16, u64


@each("dtype", DTYPES)
@each("shape", [(), (0, 2), (2, 3)])
def test_nothing_done_to_a_result_changes_the_tensor(dev, dtype, shape):
    array = awkward(np.random.default_rng(0), shape, dtype)
    for x in layouts(dev, array):
        for exported in (x.numpy(), np.asarray(x), np.array(x)):
            assert (type(exported), exported.dtype, exported.tobytes()) == (np.ndarray, array.dtype, array.tobytes())
            if exported.flags.writeable:
                exported[...] = 1
            else:
                with pytest.raises(ValueError, match="WRITEABLE"):
                    exported.setflags(write=True)
        assert_bits(x, array)
        assert repr(x.tolist()) == repr(array.tolist())


def test_one_element_reads_as_a_python_number(dev):
    assert [repr(x.item()) for x in (dev.tensor([[0.5]], dtype=f16), ints(dev, 3), dev.ones((), boolean))] == [
        "0.5",
        "3",
        "True",
    ]
    assert dev.full((), 2**64 - 1, u64).item() == 2**64 - 1
    x = dev.tensor(-2.5).leaky_trace()
    assert (float(x), int(x), bool(x), bool(x > 0), f"{x:.2f}") == (-2.5, -2, True, False, "-2.50")
    assert "abc"[dev.tensor([1, 9, 2]).argmax()] == "b"


def test_iteration_gives_rows_that_stay_on_the_tape(dev):
    x = dev.tensor([[1, 2], [3, 4], [5, 6]], (Batch(3), Items(2)))
    assert (len(x), type(len(x)), x.ndim) == (3, int, 2)
    assert [(row.tolist(), type(row.shape[0])) for row in x] == [(row, Items) for row in x.tolist()]
    assert [row.tolist() for row in reversed(x)] == x.tolist()[::-1]
    assert list(dev.ones((0, 2))) == []
    assert gradient(lambda x: sum(row * place for place, row in enumerate(x)), x).tolist() == [[0, 0], [1, 1], [2, 2]]


def test_membership_looks_at_every_element(dev):
    x = dev.tensor([[1, 2], [3, 4]])
    assert (3 in x, 5 in x, x[1, 1] in x, None in x, 1 in dev.tensor(1)) == (True, False, True, False, True)


def test_a_tensor_is_a_key_by_identity(dev):
    a, b = dev.ones((2,)), dev.ones((2,))
    assert len({a, b, a}) == 2
    assert a not in (None, "a")


def test_repr_gives_the_type_and_the_values(dev):
    device = "Cpu" if dev == Cpu() else "Cuda(0)"
    x = dev.tensor([[1, 2.5]], (Batch(1), 2))
    assert repr(x) == str(x) == f"{x}" == f"Tensor[(Batch=1, 2), f32, {device}, NoneTape]([[1. , 2.5]])"
    assert repr(x.leaky_trace().sum()) == f"Tensor[(), f32, {device}, OwnedTape](3.5)"
    assert repr(dev.arange(Items(2))) == f"Tensor[(Items=2,), Index[Items=2], {device}, NoneTape]([0, 1])"
    assert repr(dev.ones((0, 2), f16)).endswith("([])")


@each("shape", [(5000,), (100, 100), (5,) * 5, (2,) * 12])
def test_repr_shortens_large_data(dev, shape):
    text = repr(dev.ones(shape))
    assert "..." in text and len(text) < 2500


def test_tensors_pickle_and_copy_with_their_names(dev):
    index = dev.arange(Items(3)).broadcast(Batch(2), 0)
    for twin in (through_pickle(index), copy.copy(index), copy.deepcopy(index)):
        assert (list(map(type, twin.shape)), twin.dtype, twin.device) == ([Batch, Items], Index(Items(3)), dev)
        assert twin.tolist() == index.tolist()


test_bad_input = refusals(
    (lambda dev: dev.ones((2,)).item(), ShapeError, "item: needs one element, got shape (2,); reduce it first"),
    (lambda dev: float(dev.ones((0,))), ShapeError, "float: needs one element, got shape (0,)"),
    (lambda dev: bool(dev.ones((2,)) > 0), ShapeError, "bool: …use any() or all()"),
    (lambda dev: f"{dev.ones((2,)):.2f}", ShapeError, "format: needs one element"),
    (lambda dev: len(dev.ones(())), TypeError, "len: a scalar has no first axis; use item()"),
    (lambda dev: iter(dev.ones(())), TypeError, "iter: a scalar has no first axis; use item()"),
    (lambda dev: range(dev.ones(())), DtypeError, "index: only an integer scalar is a position, got f32"),
    (lambda dev: pickle.dumps(dev.ones(()).leaky_trace()), TapeError, "pickle: …detach() it"),
)
