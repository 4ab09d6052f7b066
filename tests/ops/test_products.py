import numpy as np

from tests.ops.table import Row, table
from tests.ops.values import INTEGERS, Batch, Items, assert_equal, awkward, each, gradients, layouts, refusals
from tydiff import DtypeError, ShapeError, boolean, f64, i64

MATMULS = ["nm,mc->nc", "am,mn->an", "nam,nmb->nab", "anm,mb->anb", "nm,m->n", "m,mn->n", "m,m->", "1anb,1abm->1anm"]

test_table = table(
    *(Row(f"matmul {shapes}", shapes, lambda a, b: a @ b) for shapes in MATMULS),
    Row("matmul by itself", "ab->aa", lambda x: x @ x.transpose(0, 1)),
    Row("linear", "anm,bm,b->anb", lambda x, w, b: x.linear(w, b), lambda t, x, w, b: x @ w.T + b),
    Row("linear of a vector", "m,nm->n", lambda x, w: x.linear(w), lambda t, x, w: w @ x),
)


@each("dtype", INTEGERS)
def test_an_integer_product_is_exact_and_wraps(dev, dtype):
    rng = np.random.default_rng(0)
    a, b = awkward(rng, (3, 4), dtype), awkward(rng, (4, 2), dtype)
    sums = [[sum(p * q for p, q in zip(row, column)) % 2**64 for column in b.T.tolist()] for row in a.tolist()]
    for left, right in zip(layouts(dev, a), layouts(dev, b)):
        assert_equal(left @ right, np.uint64(sums).astype(a.dtype))


@each("sizes", [(1, 1, 1), (5, 33, 17), (70, 3, 49), (13, 300, 1)])
def test_every_layout_gives_the_same_product_and_gradients(dev, sizes):
    rng, (n, inner, m) = np.random.default_rng(0), sizes
    a, b, seed = (rng.integers(-4, 5, shape) for shape in ((n, inner), (inner, m), (n, m)))

    def forms(array):
        return *layouts(dev, np.float32(array)), dev.tensor(array.T).transpose()

    for left in forms(a):
        for right in forms(b):
            assert_equal(left @ right, np.float32(a @ b))
            for got, expected in zip(gradients(lambda x, y: x @ y, left, right, seed=seed), (seed @ b.T, a.T @ seed)):
                assert_equal(got, np.float32(expected))
    assert_equal(dev.tensor(a[0]).broadcast(n, 0) @ right, np.float32([a[0] @ b] * n))


test_bad_input = refusals(
    (
        lambda dev: dev.ones((Batch(2), Items(3))) @ dev.ones((Items(4), 5)),
        ShapeError,
        "matmul: inner dims differ: (Batch=2, Items=3) @ (Items=4, 5)",
    ),
    (lambda dev: dev.ones((2, 3)) @ dev.ones((4, 3)), ShapeError, "matmul: inner dims differ…transpose()"),
    (lambda dev: dev.ones((Batch(2),)) @ dev.ones((Items(2),)), ShapeError, "matmul: inner dims differ…realize"),
    (lambda dev: dev.ones((1, 2, 2)) @ dev.ones((3, 2, 2)), ShapeError, "matmul: batch dims differ…never stretch"),
    (lambda dev: dev.ones((2, 2)) @ dev.ones((3, 2, 2)), ShapeError, "matmul: batch dims differ…broadcast"),
    (lambda dev: dev.ones(()) @ dev.ones((1,)), ShapeError, "matmul: a scalar has no inner dim…use * to scale"),
    (lambda dev: dev.ones((1,)) @ dev.ones((1,), f64), DtypeError, "matmul: the dtypes f32 and f64 differ"),
    (lambda dev: dev.ones((1,), boolean) @ dev.ones((1,), boolean), DtypeError, "matmul: needs floats or integers"),
    (lambda dev: dev.ones((1,)) @ np.ones(1), DtypeError, "matmul: the right operand must be a tensor, got ndarray"),
    (
        lambda dev: dev.ones((3,)).linear(dev.ones((3, 2))),
        ShapeError,
        "linear: the input (3,) …the weight is (Out, In)",
    ),
    (lambda dev: dev.ones((3,)).linear(dev.ones((2, 3)), dev.ones((3,))), ShapeError, "linear: the bias (3,) …it (2,)"),
    (lambda dev: dev.ones((1,), i64).linear(dev.ones((1, 1), i64)), DtypeError, "linear: needs floats, got i64"),
)
