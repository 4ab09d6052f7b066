"""Compares a layer with its twin in PyTorch."""

import numpy as np

from tests.ops.values import tensor
from tests.support import need
from tydiff import Tensor


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def ours(dev, value):
    """Arrays, also in tuples and dicts, as tensors."""
    return _mapped(value, lambda array: tensor(dev, array))


def theirs(value):
    return _mapped(value, lambda array: need("torch").tensor(array, requires_grad=array.dtype.kind == "f"))


def _mapped(value, convert):
    if isinstance(value, tuple):
        return tuple(_mapped(item, convert) for item in value)
    if isinstance(value, dict):
        return {name: _mapped(item, convert) for name, item in value.items()}
    return convert(value) if isinstance(value, np.ndarray) else value


def flat(value):
    return [x for item in value for x in flat(item)] if isinstance(value, tuple | list) else [value]


def close(actual, expected, tolerance=2e-5):
    got, wanted = (x.numpy() if isinstance(x, Tensor) else x.detach().numpy() for x in (actual, expected))
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, equal_nan=False)


def share_weights(layer, twin):
    """Moves the twin off its first values, which hide mistakes in biases and scales, and loads them by its names."""
    for seed, weight in enumerate(twin.parameters()):
        weight.data += 0.2 * weight.new_tensor(normal(*weight.shape, seed=seed + 1))
    assert list(layer.state_dict()) == list(twin.state_dict())
    layer.load_state_dict(twin.state_dict())


def compare(dev, layer, twin, inputs, options=None, call_twin=None):
    """Checks the outputs, and the gradients of all inputs and parameters. Only the first input is traced."""
    x, y = ours(dev, inputs), theirs(inputs)
    outputs = flat(layer(x[0].leaky_trace(), *x[1:], **ours(dev, options or {})))
    expected = flat((call_twin or twin)(*y))
    assert len(outputs) == len(expected)
    seeds = [normal(*output.shape, seed=9) for output in expected]
    grads = sum((output * ours(dev, seed)).sum() for output, seed in zip(outputs, seeds)).backward()
    twin.zero_grad()
    sum((output * theirs(seed)).sum() for output, seed in zip(expected, seeds)).backward()
    for output, wanted in zip(outputs, expected):
        close(output, wanted)
    for leaf, other in [*zip(flat(x), flat(y)), *zip(layer.parameters().values(), twin.parameters(), strict=True)]:
        if other.requires_grad:
            close(grads.get(leaf), other.grad, 1e-4)
    for buffer, other in zip(layer.buffers().values(), twin.buffers(), strict=True):
        close(buffer, other)
