import numpy as np

from tests.ops.table import Row, table
from tests.ops.values import (
    DTYPES,
    FLOATS,
    INF,
    NAN,
    Batch,
    Items,
    assert_bits,
    assert_equal,
    awkward,
    each,
    extremes,
    gradient,
    gradients,
    ints,
    layouts,
    refusals,
    tensor,
)
from tydiff import DtypeError, Index, ShapeError, boolean, f64, jvp

test_table = table(
    Row("two tensors", "nb,nb->nb", lambda a, b: (a > b).choose(a, b), lambda t, a, b: t.where(a > b, a, b)),
    Row("one tensor twice", "nb->nb", lambda a: (a > 0).choose(a, a), lambda t, a: a + 0),
    Row("a number first", "nb->nb", lambda b: (b > 0).choose(2, b), lambda t, b: t.where(b > 0, 2, b)),
    Row("a number second", "nb->nb", lambda a: (a > 0).choose(a, 0), lambda t, a: t.where(a > 0, a, 0)),
    Row("a scalar", ",->", lambda a, b: (a > b).choose(a, b), lambda t, a, b: t.where(a > b, a, b)),
    Row("masked_fill", "nb->nb", lambda x: x.masked_fill(x > 0, 3)),
    Row("masked_fill by a trailing part", "anb->anb", lambda x: x.masked_fill(x[0] > 0, -3)),
)


@each("dtype", DTYPES)
@each("n", [1, 37, 2047, 2049])
def test_each_element_keeps_its_bits(dev, dtype, n):
    rng = np.random.default_rng(n)
    mask, a, b = rng.random(n) < 0.5, awkward(rng, n, dtype), awkward(rng, n, dtype)

    def picked(lefts, rights):
        return np.array([one if chosen else other for chosen, one, other in zip(mask, lefts, rights)], a.dtype)

    for cond, left, right in zip(*(layouts(dev, array) for array in (mask, a, b))):
        assert_bits(cond.choose(left, right), picked(a, b))
    for number in (-0.0, -INF) if dtype in FLOATS else (0, extremes(dtype).max().item()):
        assert_bits(cond.choose(left, number), picked(a, [number] * n))
        assert_bits(cond.choose(number, right), picked([number] * n, b))
        assert_bits(right.broadcast(2, 0).masked_fill(cond, number), np.stack([picked([number] * n, b)] * 2))


@each("dtype", FLOATS)
def test_an_infinite_gradient_reaches_only_the_chosen_side(dev, dtype):
    mask, x = dev.tensor([1, 0, 1, 0], dtype=boolean), dev.ones((4,), dtype)
    of_a, of_b = gradients(mask.choose, x, x.ones_like(), seed=[INF, INF, NAN, NAN])
    assert_equal(of_a, [INF, 0, NAN, 0])
    assert_equal(of_b, [0, INF, 0, NAN])


def test_the_side_that_is_not_chosen_cannot_poison_forward_mode(dev):
    x = dev.tensor([-9, 0, 4])
    assert jvp(lambda x: (x > 0).choose(x.sqrt(), x), x, x.ones_like())[1].tolist() == [1, 1, 0.25]


def test_either_side_alone_brings_the_tape(dev):
    mask, x, other = tensor(dev, np.array([True, False])), dev.tensor([1, 2]), dev.tensor([3, 4])
    assert gradient(lambda x: mask.choose(x, other), x).tolist() == [1, 0]
    assert gradient(lambda x: mask.choose(other, x), x).tolist() == [0, 1]


def test_indices_stay_indices(dev):
    index = dev.arange(Items(3))
    chosen = (index > 0).choose(index, 2)
    assert (chosen.dtype, chosen.tolist()) == (Index(Items(3)), [2, 1, 2])


def mask(dev, *shape):
    return dev.ones(shape, boolean)


test_bad_input = refusals(
    (lambda dev: dev.ones(()).choose(dev.ones(()), 0), DtypeError, "choose: needs boolean, got f32; compare it"),
    (lambda dev: mask(dev).choose(1, 0), DtypeError, "choose: one side must be a tensor"),
    (lambda dev: mask(dev, 2).choose(dev.ones((3,)), 0), ShapeError, "choose: the condition (2,) and a (3,) differ"),
    (lambda dev: mask(dev, 2).choose(0, dev.ones((2, 2))), ShapeError, "choose: …(2,) and b (2, 2) …broadcast_like"),
    (lambda dev: mask(dev, 2).choose(dev.ones((Batch(2),)), dev.ones((Items(2),))), ShapeError, "choose: …realize"),
    (lambda dev: mask(dev).choose(dev.ones(()), dev.ones((), f64)), DtypeError, "choose: the dtypes f32 and f64"),
    (lambda dev: mask(dev).choose(ints(dev, 1), 0.5), DtypeError, "choose: 0.5 is a float, the tensor is i64"),
    (lambda dev: mask(dev, 3).choose(dev.arange(3), 3), DtypeError, "choose: Index[3] can't hold 3; astype(i64)"),
    (lambda dev: dev.ones((2, 3)).masked_fill(mask(dev, 2), 0), ShapeError, "masked_fill: the mask (2,) is not a"),
    (lambda dev: dev.ones((3,)).masked_fill(mask(dev, 2, 3), 0), ShapeError, "masked_fill: the mask (2, 3) is not"),
    (lambda dev: dev.ones((2,)).masked_fill([True, False], 0), DtypeError, "masked_fill: the mask must be a tensor"),
    (lambda dev: dev.arange(3).masked_fill(mask(dev, 3), -1), DtypeError, "masked_fill: Index[3] can't hold -1"),
)
