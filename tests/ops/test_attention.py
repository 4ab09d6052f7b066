"""The fused attention op and the unfused ops that dropout needs, through the layer, against plain NumPy."""

import numpy as np
import pytest

from tydiff import boolean, f32, f64, nn
from tydiff.testing import assert_close, gradcheck


def masks(dev, batch, length):
    padding = np.arange(length) >= np.arange(batch)[:, None] * 3
    return [{}, {"causal": True}, {"causal": True, "padding": dev.tensor(padding, padding.shape, boolean)}]


def by_hand(layer, x, causal=False, padding=None):
    state = {name: value.numpy().astype(float) for name, value in layer.state_dict().items()}
    batch, length, width = x.shape
    projected = x.numpy() @ state["in_proj_weight"].T + state["in_proj_bias"]
    q, k, v = np.moveaxis(projected.reshape(batch, length, 3, layer.heads, -1), 2, 0)
    powers = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(q.shape[-1]))
    powers = np.tril(powers) if causal else powers
    if padding is not None:
        powers *= ~padding.numpy()[:, None, None]
    total = powers.sum(-1, keepdims=True)
    mixed = np.einsum("bhqk,bkhd->bqhd", powers / np.where(total, total, 1), v).reshape(batch, length, width)
    return mixed @ state["out_proj.weight"].T + state["out_proj.bias"]


def test_both_ways_give_the_formula_and_the_same_gradients(dev):
    layer, x = nn.MultiHeadAttention(dev, 12, 3, dtype=f32), dev.sample_normal((3, 7, 12))
    for options in masks(dev, 3, 7):
        outcomes = []
        for layer.dropout.p in (0, 1e-30):  # any dropout takes the unfused way
            y = layer(x.leaky_trace(), **options)
            assert_close(y, by_hand(layer, x, **options), rtol=1e-4, atol=1e-5)
            grads = y.square().sum().backward()
            outcomes.append([y.detach(), grads.get(x), grads.get(layer.in_proj_weight)])
        for fused, unfused in zip(*outcomes):
            assert_close(fused, unfused, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("case", range(3))
def test_its_second_derivative(dev, case):
    layer, options = nn.MultiHeadAttention(dev, 4, 2, dtype=f64), masks(dev, 2, 4)[case]
    assert gradcheck(lambda x: layer(x, **options), dev.sample_normal((2, 4, 4), f64), order=2)
