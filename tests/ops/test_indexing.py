import functools

import numpy as np
import pytest

from tests.ops import loops
from tests.ops.table import Row, table
from tests.ops.values import (
    DTYPES,
    FLOATS,
    INF,
    NAN,
    NUMBERS,
    Batch,
    Items,
    Kinds,
    assert_bits,
    assert_equal,
    assert_near,
    awkward,
    each,
    gradient,
    gradients,
    ints,
    large,
    layouts,
    numpy_dtype,
    ordinary,
    refusals,
    tensor,
)
from tydiff import DtypeError, Index, ShapeError, boolean, f16, f32, f64, i32, i64, jvp, u64
from tydiff.testing import gradcheck

OPS = list(loops.COMBINE)
IDS, ELEMENTS, COORDINATES = [2, 0, 2, 2], [[1, 1, 2], [0, 2, 0]], [[1, 2], [0, 0], [1, 2]]


def in_pytorch(t, x, places, updates, op):
    """One update at a time, since PyTorch's own scatters treat duplicates in other ways."""
    combine = loops.COMBINE | {"max": t.maximum, "min": t.minimum}
    for place, update in zip(places, updates.flatten()):
        old, x = x[place], x.clone()
        x[place] = combine[op](old, update)
    return x + 0 * updates.sum()


def scatter_row(form, shapes, index, axis, op):
    return Row(
        f"scatter of {form} by {op}",
        shapes,
        lambda x, updates: write(form, x, ints(x, index), updates, axis, op),
        lambda t, x, updates: in_pytorch(t, x, loops.targets(form, x.shape, np.array(index), axis)[1], updates, op),
    )


def read(form, x, index, axis):
    return x.gather_nd(index) if form == "nd" else (x.gather if form == "slices" else x.gather_elements)(index, axis)


def write(form, x, index, updates, axis, op):
    if form == "nd":
        return x.scatter_nd(index, updates, op=op)
    return (x.scatter if form == "slices" else x.scatter_elements)(index, updates, axis, op=op)


test_table = table(
    Row("gather", "bn->4n", lambda x: x.gather(ints(x, IDS)), lambda t, x: x[IDS]),
    Row(
        "gather by a matrix", "nb->n23", lambda x: x.gather(ints(x, ELEMENTS), 1), lambda t, x: x[:, t.tensor(ELEMENTS)]
    ),
    Row("gather by a scalar", "b->", lambda x: x.gather(ints(x, -1)), lambda t, x: x[-1]),
    Row(
        "gather_elements",
        "ac->a3",
        lambda x: x.gather_elements(ints(x, ELEMENTS)),
        lambda t, x: x.gather(1, t.tensor(ELEMENTS)),
    ),
    Row("gather_nd", "abn->3n", lambda x: x.gather_nd(ints(x, COORDINATES)), lambda t, x: x[[1, 0, 1], [2, 0, 2]]),
    Row("select", "anb->an", lambda x: x.select(x.argmax()), lambda t, x: x.amax(-1)),
    Row("select from a vector", "b->", lambda x: x.select(ints(x, -2)), lambda t, x: x[1]),
    *(scatter_row("slices", "nb,n4->nb", IDS, 1, op) for op in OPS),
    *(scatter_row("elements", "ab,a3->ab", ELEMENTS, 1, op) for op in OPS),
    *(scatter_row("nd", "ab,3->ab", COORDINATES, None, op) for op in OPS),
)

#: The form, the shapes of the tensor and of the indices, and the axis.
PICKS = [
    ("slices", (4,), (9,), 0),
    ("slices", (3,), (), -1),
    ("slices", (3, 2), (2, 3), 0),
    ("slices", (2, 3, 2), (5,), -2),
    ("slices", (2, 3), (), 1),
    ("slices", (3, 2), (0,), 0),
    ("slices", (0, 2), (0,), 0),
    ("slices", (3, 0), (4,), 0),
    ("elements", (3,), (7,), 0),
    ("elements", (2, 3), (2, 6), -1),
    ("elements", (2, 3, 2), (2, 4, 2), 1),
    ("elements", (0, 3), (0, 2), 1),
    ("elements", (2, 0), (2, 0), 1),
    ("nd", (2, 3), (2,), None),
    ("nd", (2, 3), (2, 4, 2), None),
    ("nd", (3, 2, 2), (5, 1), None),
    ("nd", (2, 2, 3), (6, 2), None),
    ("nd", (2, 3), (0, 2), None),
]


@functools.cache
def picks():
    """Each of `PICKS`, with indices that repeat and may be negative."""
    rng, found = np.random.default_rng(1), []
    for form, shape, index_shape, axis in PICKS:
        n = np.maximum(shape[: index_shape[-1]] if form == "nd" else shape[axis], 1)
        index = np.asarray(rng.integers(-n, n, index_shape))
        found.append((form, shape, index, axis, *loops.targets(form, shape, index, axis)))
    return found


@each("dtype", DTYPES)
def test_gather_agrees_with_a_loop(dev, dtype):
    rng = np.random.default_rng(0)
    for form, shape, index, axis, picked, places in picks():
        array = awkward(rng, shape, dtype)
        for x, indices in zip(layouts(dev, array), layouts(dev, index)):
            assert_bits(read(form, x, indices, axis), loops.gather(array, picked, places))
            if dtype in FLOATS:
                seed = np.asarray(rng.integers(-9, 9, picked), array.dtype)
                got = gradient(lambda x, how=(indices, axis), form=form: read(form, x, *how), x, seed)
                assert_equal(got, loops.scatter(np.zeros_like(array), places, seed, "add"))


@each("dtype", DTYPES)
def test_select_agrees_with_a_loop(dev, dtype):
    rng = np.random.default_rng(0)
    for shape in [(3,), (5, 3), (2, 3, 4), (0, 3), (2, 0, 3)]:
        array, index = awkward(rng, shape, dtype), np.asarray(rng.integers(-3, 3, shape[:-1]))
        expected = loops.gather(array, index.shape, [(*at, index[at]) for at in np.ndindex(index.shape)])
        for x, indices in zip(layouts(dev, array), layouts(dev, index)):
            assert_bits(x.select(indices), expected)


def dtypes_of(op):
    return FLOATS if op == "div" else NUMBERS if op in ("add", "sub", "mul") else DTYPES


def without_tiny(array):
    """Arithmetic on the smallest floats gives denormals, which a GPU may flush."""
    if array.dtype.kind != "f":
        return array
    info = np.finfo(array.dtype)
    return np.where((abs(array) == info.smallest_normal) | (abs(array) == info.max), array.dtype.type(3), array)


@pytest.mark.parametrize(("op", "dtype"), [(op, dtype) for op in OPS for dtype in dtypes_of(op)], ids=str)
def test_scatter_applies_duplicates_one_by_one(dev, op, dtype):
    rng = np.random.default_rng(0)
    for form, shape, index, axis, picked, places in picks():
        base, updates = (without_tiny(awkward(rng, each, dtype, share=0.4)) for each in (shape, picked))
        expected = loops.scatter(base, places, updates, op)
        for x, indices, given in zip(*(layouts(dev, array) for array in (base, index, updates))):
            (assert_bits if op == "assign" else assert_equal)(write(form, x, indices, given, axis, op), expected)
            assert_bits(x, base)
        assert_equal(write(form, x, indices, 1, axis, op), loops.scatter(base, places, np.ones_like(updates), op))


@each("op", OPS)
@each("dtype", FLOATS)
def test_scatter_gradients_agree_with_a_loop_at_ties_and_zeros(dev, op, dtype):
    rng = np.random.default_rng(0)
    pool = np.array([-1, 0.5, 1, 2] + [0] * (op != "div"), numpy_dtype(dtype))
    for form, shape, index, axis, picked, places in picks():
        base, updates = (np.asarray(rng.choice(pool, each)) for each in (shape, picked))
        seed = rng.integers(1, 9, shape)
        expected = loops.scatter_gradients(base, places, updates, op, seed)
        for x, indices, given in zip(*(layouts(dev, array) for array in (base, index, updates))):

            def f(x, given, form=form, indices=indices, axis=axis):
                return write(form, x, indices, given, axis, op)

            for got, wanted in zip(gradients(f, x, given, seed=seed), expected):
                assert_near(got, wanted)
        tangent = jvp(lambda given, x=x: f(x, given), given, given.ones_like())[1]
        assert_near((tangent.astype(f64) * dev.tensor(seed, dtype=f64)).sum(), expected[1].sum(), 0.01)


def test_scatter_mul_is_twice_differentiable_at_zeros(dev):
    index = ints(dev, [0, 1, 0, 1, 0, 2, 0, 0])
    base, updates = dev.tensor([2, 3, 0]), dev.tensor([0, 0, 3, 0, 0.5, 4, -1, 2])
    assert gradcheck(lambda x, u: x.scatter(index, u, op="mul"), base, updates, order=2)


@each("op", OPS)
def test_a_place_that_is_not_read_cannot_poison_the_gradient(dev, op):
    index, base = ints(dev, [0, 0, 1, 1, 2, 3]), dev.tensor([INF, 1, NAN, 1])
    updates = dev.tensor([0, 2, NAN, INF, 0, 2])
    for g in gradients(lambda x, u: x.scatter(index, u, op=op)[3], base, updates):
        assert not g.numpy()[:-1].any()


@each("dtype", FLOATS)
@each("op", ["max", "min"])
def test_nan_wins_a_scatter_from_either_side(dev, dtype, op):
    index, base = ints(dev, [0, 0, 1, 1]), dev.tensor([1, NAN], dtype=dtype)
    updates = dev.tensor([NAN, 5, 0, 5], dtype=dtype)
    assert_equal(base.scatter(index, updates, op=op), [NAN, NAN])
    found = gradients(lambda x, u: x.scatter(index, u, op=op), base, updates)
    assert [g.tolist() for g in found] == [[0, 1], [1, 0, 0, 0]]


@large
@each("op", OPS)
@each("shape", [(50, 1, 70000), (50, 70, 1100)])
def test_many_duplicates_give_the_bits_of_a_loop(dev, op, shape):
    n, width, count = shape
    rng = np.random.default_rng(0)
    base, index = ordinary(rng, (n, width), f32), rng.zipf(1.5, count) % n
    updates = 1 + ordinary(rng, (count, width), f32) / 100
    if width == 1:
        expected = loops.scatter(base[:, 0], index.tolist(), updates, op)[:, None]
    else:
        expected = loops.scatter_slices(base[None], updates[None], index, op)[0]
    for _ in range(2):
        assert_bits(tensor(dev, base).scatter(tensor(dev, index), tensor(dev, updates), op=op), expected)


def test_the_indices_bring_their_names_and_their_tape(dev):
    table, ids = dev.ones((Items(3), Kinds(2))), dev.sample_indices((Batch(4),), Items(3))
    rows = table.gather(ids.leaky_trace(), Items)
    assert list(map(type, rows.shape)) == [Batch, Kinds]
    assert rows.sum().backward().get(table).sum().item() == 8


def test_indices_can_be_gathered_and_scattered(dev):
    order = dev.tensor([30, 10, 20], (Items(3),)).argsort()
    inverse = order.zeros_like().scatter(order, dev.arange(Items(3)))
    assert (inverse.dtype, order.gather(inverse).dtype) == (Index(Items(3)), Index(Items(3)))
    assert order.gather(inverse).tolist() == [0, 1, 2]


@each("value", [3, -4, 2**32, 2**63 - 1, -(2**63)])
def test_an_index_out_of_range_is_named_with_its_axis(dev, value):
    x = dev.ones((2, 3))
    for name, arguments in [
        ("gather", (ints(dev, [0, value]), 1)),
        ("gather_elements", (ints(dev, [[0], [value]]),)),
        ("gather_nd", (ints(dev, [[0, value]]),)),
        ("select", (ints(dev, [value, 0]),)),
        ("scatter", (ints(dev, [0, value]), 1, 1)),
        ("scatter_elements", (ints(dev, [[0], [value]]), 1)),
        ("scatter_nd", (ints(dev, [[0, value]]), 1)),
    ]:
        with pytest.raises(IndexError, match=rf"^{name}: index {value} is out of range for axis 1 of \(2, 3\); use -3"):
            getattr(x, name)(*arguments)


def grid(dev, dtype=f32):
    return dev.ones((Batch(3), Items(3)), dtype)


test_bad_input = refusals(
    (lambda dev: dev.ones((0,)).gather(ints(dev, [0])), IndexError, "gather: index 0 …the axis is empty"),
    (lambda dev: dev.ones((2, 0)).gather(ints(dev, [2])), IndexError, "gather: index 2 is out of range for axis 0"),
    (
        lambda dev: grid(dev).gather(grid(dev).argmax()),
        ShapeError,
        "gather: the indices point into Items=3, but axis 0",
    ),
    (
        lambda dev: grid(dev).gather(dev.arange(Batch(2))),
        ShapeError,
        "gather: …into Batch=2, …is Batch=3; …astype(i64)",
    ),
    (lambda dev: grid(dev).gather(dev.arange(4)), ShapeError, "gather: the indices point into 4, but"),
    (
        lambda dev: grid(dev).gather(dev.ones((1,), u64)),
        DtypeError,
        "gather: the indices must be an Index or i64, got u",
    ),
    (lambda dev: grid(dev).gather(dev.ones((1,), i32)), DtypeError, "gather: …got i32; …astype(i64)"),
    (lambda dev: grid(dev).gather(dev.ones((3,), boolean)), DtypeError, "gather: …got boolean"),
    (lambda dev: grid(dev).gather([0]), DtypeError, "gather: indices must be a tensor, got list"),
    (lambda dev: grid(dev).gather(ints(dev, [0]), 2), ShapeError, "gather: axis 2 is out of range"),
    (lambda dev: grid(dev).gather_elements(ints(dev, [0])), ShapeError, "gather_elements: …off axis 1; …use gather"),
    (lambda dev: grid(dev).gather_elements(ints(dev, [[0]])), ShapeError, "gather_elements: the indices (1, 1) must"),
    (
        lambda dev: grid(dev).gather_nd(ints(dev, [0, 0, 0])),
        ShapeError,
        "gather_nd: …(3,) must hold 1 to 2 coordinates",
    ),
    (lambda dev: grid(dev).gather_nd(ints(dev, 0)), ShapeError, "gather_nd: the last axis of the indices ()"),
    (lambda dev: grid(dev).select(ints(dev, [0])), ShapeError, "select: …needs indices of shape (Batch=3,), got (1,)"),
    (lambda dev: dev.ones(()).select(ints(dev, 0)), ShapeError, "select: () needs indices"),
    (
        lambda dev: grid(dev).scatter(ints(dev, [0, 1]), dev.ones((3,))),
        ShapeError,
        "scatter: the updates are (3,), but the indices pick (2, Items=3) along axis 0",
    ),
    (
        lambda dev: grid(dev).scatter_nd(ints(dev, [[0, 1]]), dev.ones((2,))),
        ShapeError,
        "scatter_nd: …(2,), …pick (1,)",
    ),
    (lambda dev: grid(dev).scatter(ints(dev, 0), dev.ones((3,), f16)), DtypeError, "scatter: the dtypes f32 and f16"),
    (lambda dev: grid(dev, i64).scatter(ints(dev, 0), 0.5, op="add"), DtypeError, "scatter: 0.5 is a float"),
    (lambda dev: grid(dev, i64).scatter(ints(dev, 0), 1, op="div"), DtypeError, "scatter with op='div': needs floats"),
    (lambda dev: dev.arange(3).scatter(ints(dev, 0), 1, op="add"), DtypeError, "scatter with op='add': …got Index[3]"),
    (lambda dev: dev.arange(3).scatter(ints(dev, 0), ints(dev, 7)), DtypeError, "scatter: the dtypes Index[3] and i64"),
    (
        lambda dev: grid(dev).scatter(ints(dev, 0), 1, op="sum"),
        ValueError,
        "scatter: op must be one of 'assign', 'add'",
    ),
)
