"""An f16 sum of ones sticks at 2048, and overflows at 65520. Nothing that adds may do so in f16."""

import math

import numpy as np
import pytest

from tests.ops.values import assert_equal, assert_near, gradient, gradients, ints, large
from tydiff import f16, grad, jvp, losses

N = 3000


def ids(x):
    return ints(x, np.zeros(len(x))).as_index(1)


SUMS = {
    "sum": lambda x: x.sum(),
    "sum of an outer axis": lambda x: x.broadcast(2, 1).sum(0)[0],
    "cumsum": lambda x: x.cumsum()[-1],
    "matmul": lambda x: x @ x,
    "scatter": lambda x: x.zeros_like((1,)).scatter(ids(x), x, op="add")[0],
    "scatter by sub": lambda x: -x.zeros_like((1, 2)).scatter(ids(x), x.broadcast(2, 1), op="sub")[0, 0],
    "segment_sum": lambda x: x.segment_sum(ids(x))[0],
    "softmax": lambda x: 1 / x.softmax()[0],
    "segment_softmax": lambda x: 1 / x.segment_softmax(ids(x))[0],
    "the gradient of a gather": lambda x: gradient(lambda y: y.gather(ids(x)), x[:1].detach())[0],
    "the gradient of a broadcast": lambda x: gradient(lambda y: y.broadcast(N, 0), x[:2].detach())[0],
    "the gradient of a bias": lambda x: gradient(lambda y: x.broadcast(2, 1) + y, x[:2].detach())[0],
    "the share of a tie": lambda x: 1 / gradient(lambda y: y.max(), x)[0],
    "the share of a scattered tie": lambda x: 1 / gradient(lambda y: y.segment_max(ids(x)), x)[0],
    "the tangent of a sum": lambda x: jvp(lambda y: y.segment_sum(ids(x)), x, x)[1][0],
    "a traced gradient": lambda x: grad(lambda y: y.gather(ids(x)).sum(), x[:1].leaky_trace())[0],
}


@pytest.mark.parametrize("name", SUMS)
def test_sums_pass_2048(dev, name):
    total = SUMS[name](dev.ones((N,), f16))
    assert total.dtype is f16
    assert_near(total, N, 2e-3)


@large
def test_the_uses_of_one_tensor_add_up_past_2048(dev):
    x = dev.ones((2,), f16)
    for use in (lambda y: y[0], lambda y: y.sum()):
        assert gradient(lambda y, use=use: sum(use(y) for _ in range(2100)), x).tolist()[0] == 2100


def test_means_pass_the_largest_f16_on_the_way(dev):
    x = dev.tensor([60000, 60000, 56000, 56000], dtype=f16)
    assert_near(x.mean(), 58000)
    assert_near(x.segment_mean(ids(x)), [58000])
    assert_near(x.std(), 2000)
    assert_near(x.standardize(), [1, 1, -1, -1])
    assert_near(dev.tensor([300, 300, 0.001], dtype=f16).prod(), 90)
    assert_near(dev.tensor([300, -300, 0, 0], dtype=f16).var(), 45000)
    logits = x.broadcast(2, 1).tril(-4).pad(1, 0, value=60000)
    assert_near(losses.cross_entropy(logits, ints(dev, [1] * 4)), 60000)
    assert_near(losses.soft_cross_entropy(logits, ints(dev, [1] * 4).as_index(3).one_hot(f16)), 60000)


@large
def test_a_loss_over_more_rows_or_classes_than_f16_can_count(dev):
    tall, labels, weight = dev.zeros((70_000, 2), f16), ints(dev, np.zeros(70_000)), dev.ones((2,), f16)

    def loss(x, weight):
        return losses.cross_entropy(x, labels, ignore_index=-1, weight=weight, label_smoothing=0.1)

    assert_near(loss(tall, weight), math.log(2))
    assert_equal(gradients(loss, tall, weight, seed=7000)[0][0], np.float16([-0.045, 0.045]))
    assert_near(losses.cross_entropy(tall.transpose(), labels[:2]), math.log(70_000))
    assert_near(tall.logsumexp(), math.log(140_000))
