"""The fused attention op, through the layer, against the same layer's unfused ops."""

import numpy as np
import pytest

from tydiff import boolean, f32, f64, nn
from tydiff.testing import assert_close, gradcheck


def masks(dev, batch, length):
    padding = np.arange(length) >= np.arange(batch)[:, None] * 3
    return [{}, {"causal": True}, {"causal": True, "padding": dev.tensor(padding, padding.shape, boolean)}]


def test_it_agrees_with_the_unfused_ops(dev):
    layer, x = nn.MultiHeadAttention(dev, 12, 3, dtype=f32), dev.sample_normal((3, 7, 12))
    for options in masks(dev, 3, 7):
        outcomes = []
        for layer.dropout.p in (0, 1e-30):  # any dropout takes the unfused way
            y = layer(x.leaky_trace(), **options)
            grads = y.square().sum().backward()
            outcomes.append([y.detach(), grads.get(x), grads.get(layer.in_proj_weight)])
        for fused, unfused in zip(*outcomes):
            assert_close(fused, unfused, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("case", range(3))
def test_its_second_derivative(dev, case):
    layer, options = nn.MultiHeadAttention(dev, 4, 2, dtype=f64), masks(dev, 2, 4)[case]
    gradcheck(lambda x: layer(x, **options), dev.sample_normal((2, 4, 4), f64), order=2)
