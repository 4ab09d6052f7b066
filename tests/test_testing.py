"""The checks must fail where they should."""

import math

import pytest

from tydiff import custom_op, f64, i64
from tydiff.testing import assert_close, gradcheck


@pytest.mark.parametrize("size", [3, 100])
def test_gradcheck_finds_a_wrong_gradient(dev, size):
    x = dev.sample_normal((size,))
    assert gradcheck(lambda v: v.square(), x)
    with pytest.raises(AssertionError, match="gradient of input 1"):
        gradcheck(lambda a, b: a + custom_op(lambda g, y, v: g * v * 2.01)(lambda v: v.square())(b), x, x)
    with pytest.raises(AssertionError, match="finite differences"):
        gradcheck(lambda v: v.detach(), x)


def test_gradcheck_finds_a_wrong_second_derivative(dev):
    square = custom_op(lambda g, y, v: g * v.detach() * 2, differentiable=True)(lambda v: v.square())
    x = dev.tensor([1, 2])
    assert gradcheck(square, x)
    with pytest.raises(AssertionError, match="of the gradient of input 0"):
        gradcheck(square, x, order=2)


def test_gradcheck_takes_tuples_indices_and_f32_constants(dev):
    x, c = dev.tensor([3, 1, 2]), dev.tensor([1, 2, 4])
    assert gradcheck(lambda v, ids: (*v.topk(2), v.gather(ids)), x, dev.tensor([0, 0], dtype=i64), order=2)
    assert gradcheck(lambda v: (v * c).sin(), x, order=2)


def test_assert_close(dev):
    x = dev.tensor([1, math.nan, math.inf])
    assert_close(x, [1 + 1e-6, math.nan, math.inf])
    assert_close(x, [1.1, math.nan, math.inf], atol=0.2)
    for wrong in ([1.001, math.nan, math.inf], [1, 0, math.inf], [1, math.nan, -math.inf], [1], x.astype(f64)):
        with pytest.raises(AssertionError):
            assert_close(x, wrong)
    with pytest.raises(AssertionError, match="1 of 1"):
        assert_close(dev.tensor(2**60, dtype=i64), 2**60 + 1)
