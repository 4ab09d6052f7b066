import itertools
import math

import numpy as np

from tests.ops.table import Row, table
from tests.ops.values import (
    FLOATS,
    INF,
    NAN,
    Batch,
    Items,
    assert_equal,
    assert_near,
    each,
    gradient,
    gradients,
    ints,
    refusals,
    strided,
)
from tests.support import need
from tydiff import DtypeError, ShapeError, f32, f64, hvp, i32, i64, jvp
from tydiff.losses import cross_entropy, soft_cross_entropy

REDUCTIONS = ("mean", "sum", "none")


def by_hand(t, x, weight, smoothing):
    """Of the labels [2, ignored, 0]. PyTorch's own loss has no gradient in the weights."""
    target = t.eye(3, dtype=x.dtype)[[2, 0]] * (1 - smoothing) + smoothing / 3
    return -(target * weight * x[[0, 2]].log_softmax(1)).sum() / (weight[2] + weight[0])


def weighted_row(smoothing):
    return Row(
        f"weights, ignore_index and smoothing {smoothing}",
        "3b,b->",
        lambda x, w: cross_entropy(x, ints(x, [2, -1, 0]), weight=w, ignore_index=-1, label_smoothing=smoothing),
        lambda t, x, w: by_hand(t, x, w, smoothing),
        positive=True,
    )


test_table = table(
    Row(
        "mean",
        "ab->",
        lambda x: cross_entropy(x, ints(x, [2, 0])),
        lambda t, x: -x.log_softmax(1)[[0, 1], [2, 0]].mean(),
    ),
    Row(
        "none",
        "anb->an",
        lambda x: cross_entropy(x, x.argmin(), reduction="none"),
        lambda t, x: -x.log_softmax(2).amin(2),
    ),
    Row(
        "sum",
        "nb->",
        lambda x: cross_entropy(x, x.argmax(), reduction="sum"),
        lambda t, x: -x.log_softmax(1).amax(1).sum(),
    ),
    Row("one row", "b->", lambda x: cross_entropy(x, ints(x, 1)), lambda t, x: -x.log_softmax(0)[1]),
    *map(weighted_row, (0, 0.25, 1)),
    Row("soft", "ab,ab->", soft_cross_entropy, lambda t, x, p: t.nn.functional.cross_entropy(x, p), positive=True),
    Row(
        "soft, none",
        "anm,anm->an",
        lambda x, p: soft_cross_entropy(x, p, reduction="none"),
        lambda t, x, p: -(p * x.log_softmax(2)).sum(2),
    ),
)


@each("dtype", FLOATS)
@each("shape", [(5, 4), (2, 3, 37)])
def test_every_mix_of_options_is_as_in_pytorch(dev, dtype, shape):
    torch, rng, classes = need("torch"), np.random.default_rng(0), shape[-1]
    logits, weight = rng.integers(-40, 40, shape) / 8, rng.integers(1, 9, classes) / 4
    for reduction, ignored, weighted, smoothing in itertools.product(REDUCTIONS, (None, -100, 1), (0, 1), (0, 0.25)):
        labels = rng.integers(classes, size=shape[:-1])
        labels.flat[:2] = 0, 0 if ignored is None else ignored
        options = {"reduction": reduction, "label_smoothing": smoothing}
        theirs = torch.tensor(logits, requires_grad=True)
        expected = torch.nn.functional.cross_entropy(
            theirs.movedim(-1, 1),
            torch.tensor(labels),
            torch.tensor(weight) if weighted else None,
            ignore_index=ignored or -100,
            **options,
        )
        seed = rng.integers(1, 5, tuple(expected.shape)) / 4
        options |= {"ignore_index": ignored, "weight": dev.tensor(weight, dtype=dtype) if weighted else None}
        given = strided(dev, labels) if ignored == -100 else ints(dev, labels).as_index(classes)

        def loss(x, given=given, options=options):
            return cross_entropy(x, given, **options)

        x = dev.tensor(logits, dtype=dtype)
        assert loss(x).dtype is dtype
        assert_near(loss(x), expected.detach())
        assert_near(gradient(loss, x, seed), torch.autograd.grad(expected, theirs, torch.tensor(seed))[0])


@each("dtype", FLOATS)
@each("smoothing", [0, 0.5])
def test_an_ignored_row_counts_for_nothing_whatever_it_holds(dev, dtype, smoothing):
    x = dev.tensor([[1, 3], [NAN, 0], [INF, 0], [-INF, -INF], [-INF, 0]], dtype=dtype)
    labels, weight = ints(dev, [1, -100, -100, -100, -100]), dev.tensor([1, 2], dtype=dtype)

    def loss(x, weight=weight):
        return cross_entropy(x, labels[: len(x)], ignore_index=-100, weight=weight, label_smoothing=smoothing)

    assert_equal(loss(x), loss(x[:1]).numpy())
    (of_all, of_weight), (of_first, expected) = (gradients(loss, rows, weight) for rows in (x, x[:1]))
    assert_equal(of_all, of_first.pad(0, 4, 0).numpy())
    assert_equal(of_weight, expected.numpy())
    v = dev.tensor([1, 0], dtype=dtype).broadcast(5, 0)
    assert_near(jvp(loss, x, v)[1], of_first[0, 0].item())
    assert_near(hvp(loss, x, v), hvp(loss, x[:1], v[:1]).pad(0, 4, 0).numpy())


def test_where_no_row_counts_the_mean_is_nan_and_the_gradient_zero(dev):
    for rows in (0, 2):
        x, labels = dev.ones((rows, 3)), dev.full((rows,), -1, i64)
        assert_equal(cross_entropy(x, labels, ignore_index=-1), NAN)
        assert_equal(cross_entropy(x, labels, ignore_index=-1, reduction="sum"), 0)
        assert not gradient(lambda x, labels=labels: cross_entropy(x, labels, ignore_index=-1), x).numpy().any()


@each("dtype", FLOATS)
def test_huge_and_masked_logits(dev, dtype):
    x = dev.tensor([[3e4, -3e4, 0], [3e4, 3e4, -INF], [0, -INF, 0]], dtype=dtype)
    for f in (cross_entropy, lambda x, labels, **options: soft_cross_entropy(x, labels.one_hot(dtype), **options)):

        def loss(x, f=f):
            return f(x, ints(dev, [1, 0, 1]).as_index(3), reduction="none")

        assert_near(loss(x), [6e4, math.log(2), INF])
        assert_near(gradient(loss, x), [[1, -1, 0], [-0.5, 0.5, 0], [0.5, -1, 0.5]])


def test_a_masked_logit_with_no_target_is_harmless_in_every_mode(dev):
    x, v = dev.tensor([0, -INF, 0]), dev.tensor([1, 5, 0])
    for loss in (lambda x: cross_entropy(x, ints(dev, 0)), lambda x: soft_cross_entropy(x, dev.tensor([1, 0, 0]))):
        assert_near(jvp(loss, x, v)[1], -0.5)
        assert_near(hvp(loss, x, v), [0.25, 0, -0.25])


def logits(dev, dtype=f32):
    return dev.ones((Batch(2), Items(3)), dtype)


def with_options(**options):
    return lambda dev: cross_entropy(logits(dev), ints(dev, [0, 1]), **options)


def with_labels(make, **options):
    return lambda dev: cross_entropy(logits(dev), make(dev), **options)


test_bad_input = refusals(
    (with_labels(lambda dev: ints(dev, [0, 3])), IndexError, "cross_entropy: label 3 is out of range…axis 1 of (Batch"),
    (with_labels(lambda dev: ints(dev, [-1, 0])), IndexError, "cross_entropy: label -1 …padding needs ignore_index"),
    (with_labels(lambda dev: ints(dev, [-1, -100]), ignore_index=-100), IndexError, "cross_entropy: label -1 is"),
    (with_labels(lambda dev: ints(dev, [0])), ShapeError, "cross_entropy: …needs labels of shape (Batch=2,), got (1,)"),
    (with_labels(lambda dev: dev.arange(Batch(2))), ShapeError, "cross_entropy: the labels point into Batch=2, but"),
    (with_labels(lambda dev: dev.ones((2,), i32)), DtypeError, "cross_entropy: the labels must be an Index or i64"),
    (with_labels(lambda dev: [0, 1]), DtypeError, "cross_entropy: labels must be a tensor, got list"),
    (with_labels(logits), ShapeError, "cross_entropy: …soft_cross_entropy"),
    (with_options(reduction="avg"), ValueError, "cross_entropy: reduction must be one of 'mean', 'sum', 'none'"),
    (with_options(label_smoothing=1.5), ValueError, "cross_entropy: label_smoothing must lie in 0 to 1, got 1.5"),
    (with_options(label_smoothing=None), DtypeError, "cross_entropy: expected a real number"),
    (with_options(ignore_index=0.5), ShapeError, "cross_entropy: ignore_index must be an int, got 0.5"),
    (with_options(weight=[1, 1, 1]), DtypeError, "cross_entropy: weight must be a tensor"),
    (lambda dev: with_options(weight=dev.ones((2,)))(dev), ShapeError, "cross_entropy: the weight (2,) …each class"),
    (lambda dev: with_options(weight=dev.ones((3,), f64))(dev), DtypeError, "cross_entropy: the dtypes f32 and f64"),
    (lambda dev: cross_entropy(logits(dev, i64), ints(dev, [0, 1])), DtypeError, "cross_entropy: needs floats"),
    (lambda dev: soft_cross_entropy(logits(dev), dev.ones((3,))), ShapeError, "soft_cross_entropy: …(3,) differ"),
    (lambda dev: soft_cross_entropy(dev.ones(()), dev.ones(())), ShapeError, "soft_cross_entropy: needs the classes"),
)
