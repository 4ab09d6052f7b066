"""Faults that users of other libraries have met, each in its smallest form. The family's file covers its whole kind."""

import math

import numpy as np
import pytest

from tests.ops.values import (
    FLOATS,
    INF,
    NAN,
    Kinds,
    assert_bits,
    assert_equal,
    assert_near,
    each,
    gradient,
    gradients,
    ints,
    large,
)
from tydiff import f16, f32, i8, losses, u8


@each("dtype", FLOATS)
def test_the_side_that_is_not_chosen_cannot_poison_the_gradient(dev, dtype):
    assert_equal(gradient(lambda x: (x > 0).choose(x.sqrt(), x), dev.tensor([-9, 0, 4], dtype=dtype)), [1, 1, 0.25])


def test_what_is_not_among_the_top_k_cannot_poison_the_gradient(dev):
    assert_equal(gradient(lambda x: x.log().topk(1)[0], dev.tensor([0, 4, 0])), [0, 0.25, 0])


def test_the_price_of_absorbing_zeros(dev):
    assert gradient(lambda x: x.sqrt() ** 2, dev.tensor(0)).item() == 0


@each("dtype", FLOATS)
def test_every_nan_is_largest(dev, dtype):
    x = dev.tensor([1, NAN, INF, -NAN, -1], dtype=dtype)
    assert x.topk(3)[1].tolist() == [1, 3, 2]
    assert (x.argmax().item(), x.argmin().item()) == (1, 4)
    assert math.isnan(x.min().item())


def test_extreme_integers_keep_their_order(dev):
    assert dev.tensor([4, -128, 9], dtype=i8).topk(2, largest=False)[0].tolist() == [-128, 4]
    assert dev.tensor([0, 255, 1], dtype=u8).argsort(descending=True).tolist() == [1, 2, 0]


def test_a_tie_goes_to_the_lower_index(dev):
    x = dev.tensor([1, 3, 3, 2, 3])
    assert x.argsort(descending=True).tolist() == [1, 2, 4, 3, 0]
    assert gradient(lambda x: x.topk(2)[0], x, [10, 20]).tolist() == [0, 10, 20, 0, 0]


def test_the_zeros_tie_and_keep_their_bits(dev):
    for descending in (False, True):
        assert_bits(dev.tensor([0.0, -0.0, 0.0, -0.0]).sort(descending=descending), [0.0, -0.0, 0.0, -0.0])


def test_the_top_0_are_none(dev):
    x = dev.ones((2, 3))
    assert [part.shape for part in x.topk(0)] == [(2, 0), (2, 0)]
    assert_equal(gradient(lambda x: x.topk(0)[0], x), [[0] * 3] * 2)


def test_partial_sort_at_a_position_and_a_range(dev):
    x = dev.tensor([5, 1, 4, 2])
    assert (x.partial_sort(1).tolist(), x.partial_sort(range(2, -1, -1)).tolist()) == (2, [4, 2, 1])


def test_a_descending_sort_by_a_key_is_stable(dev):
    assert dev.tensor([-2, 1, 2, -1]).sort(descending=True, key=abs).tolist() == [-2, 2, 1, -1]


def test_nan_is_largest_within_a_slice(dev):
    assert_equal(dev.tensor([[1, NAN], [1, 2], [0, 9]]).sort_slices(), [[0, 9], [1, 2], [1, NAN]])


def test_the_first_occurrence_gets_the_whole_gradient(dev):
    x = dev.tensor([7, 7, 2, 5])
    assert x.unique(Kinds).tolist() == [7, 2, 5]
    assert gradient(lambda x: x.unique(Kinds), x, [1, 2, 3]).tolist() == [1, 0, 2, 3]


def test_unique_merges_nans_and_zeros(dev):
    x = dev.tensor([0.0, -0.0, NAN, NAN])
    assert_bits(x.unique(Kinds), [0.0, NAN])
    assert_bits(x.unique(Kinds, signed_zeros=True), [0.0, -0.0, NAN])


def test_sorting_a_broadcast(dev):
    weights = dev.tensor([1, 2, 3])
    assert gradient(lambda x: x.broadcast(2, 0).sort() * weights, dev.tensor([3, 1, 2])).tolist() == [6, 2, 4]


@pytest.mark.parametrize(
    ("op", "updates", "result", "of_base", "of_updates"),
    [
        ("assign", [5, 7], 7, 0, [0, 1]),
        ("mul", [0, 3], 0, 0, [6, 0]),
        ("div", [0, 4], INF, INF, [-INF, -INF]),
        ("max", [2, 2, 1, 2], 2, 0.25, [0.25, 0.25, 0, 0.25]),
        ("min", [1, 1, 3], 1, 0, [0.5, 0.5, 0]),
    ],
)
def test_duplicates_on_a_base_of_2(dev, op, updates, result, of_base, of_updates):
    def f(x, given):
        return x.scatter(ints(dev, [0] * len(updates)), given, op=op)

    inputs = dev.tensor([2]), dev.tensor(updates)
    assert f(*inputs).item() == result
    assert [g.tolist() for g in gradients(f, *inputs)] == [[of_base], of_updates]


def test_a_value_gathered_twice_gets_both_gradients(dev):
    assert gradient(lambda x: x.gather(ints(dev, [1, 1])), dev.tensor([3, 4]), [2, 5]).tolist() == [0, 7]


@large
def test_the_mean_of_many_f16_losses(dev):
    loss = losses.cross_entropy(dev.zeros((100_000, 2), f16), ints(dev, np.zeros(100_000)))
    assert (loss.dtype, round(loss.item(), 3)) == (f16, 0.693)


@each("dtype", FLOATS)
def test_a_masked_logit_with_no_target_adds_nothing(dev, dtype):
    logits, target = dev.tensor([0, -INF, 0], dtype=dtype), dev.tensor([1, 0, 0], dtype=dtype)
    assert_near(losses.soft_cross_entropy(logits, target), math.log(2))
    assert_near(gradient(lambda x: losses.soft_cross_entropy(x, target), logits), [-0.5, 0, 0.5])


def test_a_value_used_twice_in_either_order(dev):
    for f in (lambda h: h**2 + 3 * h, lambda h: 3 * h + h**2):
        assert gradient(lambda x, f=f: f(2 * x), dev.tensor(1)).item() == 14


def test_changing_the_source_array_changes_no_gradient(dev):
    source = np.array(3, np.float32)
    x = dev.tensor(source, dtype=f32).leaky_trace()
    y = x**2
    source[...] = 10
    assert y.backward().get(x).item() == 6
