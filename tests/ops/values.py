"""Inputs that find faults, and comparisons that notice them."""

import functools
import re

import numpy as np
import pytest

import tydiff
from tydiff import Dim, i64

INF, NAN = float("inf"), float("nan")

FLOATS = [tydiff.f16, tydiff.f32, tydiff.f64]
INTEGERS = [getattr(tydiff, f"{sign}{bits}") for sign in "iu" for bits in (8, 16, 32, 64)]
NUMBERS = FLOATS + INTEGERS
DTYPES = [*NUMBERS, tydiff.boolean]

#: For a test whose point is its size, which the stand-in for CuPy would take minutes over.
large = pytest.mark.parametrize("dev", ["numpy", "native", "cuda"], indirect=True)
#: For a test that measures the host's memory.
on_cpu = pytest.mark.parametrize("dev", ["numpy", "native"], indirect=True)


class Batch(Dim): ...


class Items(Dim): ...


class Kinds(Dim): ...


def each(name, values):
    return pytest.mark.parametrize(name, values, ids=str)


def numpy_dtype(dtype):
    name = dtype.__name__
    return np.dtype(bool if name == "boolean" else f"{name[0]}{int(name[1:]) // 8}")


_BY_NUMPY = {numpy_dtype(dtype): dtype for dtype in DTYPES}


def tensor(dev, array):
    """A tensor of the array's own dtype."""
    return dev.tensor(array, dtype=_BY_NUMPY[array.dtype])


def ints(like, values):
    """`i64` values, on a device or beside a tensor."""
    return getattr(like, "device", like).tensor(values, dtype=i64)


@functools.cache
def extremes(dtype):
    """The values of a dtype that break naive code, some of them neighbours that only the last bit tells apart."""
    kind = numpy_dtype(dtype)
    if kind.kind == "b":
        return np.array([False, True])
    if kind.kind != "f":
        least, greatest = int(np.iinfo(kind).min), int(np.iinfo(kind).max)
        middle = (least + greatest + 1) // 2
        return np.array([least, least + 1, greatest - 1, greatest, middle - 1, middle, 0, 1, 2], kind)
    info = np.finfo(kind)
    sizes = np.array([0, info.smallest_normal, 1, 1 + info.eps, 2, info.max, INF, NAN, NAN], kind)
    sizes.view(f"u{kind.itemsize}")[-1] += 1  # a NaN with other bits
    return np.concatenate([sizes, -sizes])


def ordinary(rng, shape, dtype):
    """Values with few ties."""
    kind = numpy_dtype(dtype)
    if kind.kind == "f":
        return np.asarray(rng.standard_normal(shape), kind)
    if kind.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    return np.asarray(rng.integers(np.iinfo(kind).min, np.iinfo(kind).max, shape, kind, endpoint=True))


def awkward(rng, shape, dtype, share=0.7):
    """Values of which a share are `extremes`, and so rich in ties."""
    return np.where(rng.random(shape) < share, rng.choice(extremes(dtype), shape), ordinary(rng, shape, dtype))


def strided(dev, array):
    """A tensor of these values that is a view: transposed, reversed and with gaps."""
    if array.ndim == 0:
        return tensor(dev, np.stack([np.zeros_like(array), array]))[1]
    spread = np.zeros([2 * size for size in array.T.shape], array.dtype)
    steps = (slice(None, None, -2),) * array.ndim
    spread[steps] = array.T
    return tensor(dev, spread)[steps].permute(*reversed(range(array.ndim)))


def layouts(dev, array):
    return tensor(dev, array), strided(dev, array)


def table_of(dtype):
    """A (4, 3) array that holds the dtype's extremes."""
    kind = numpy_dtype(dtype)
    data = (np.arange(12) % (2 if kind.kind == "b" else 12)).astype(kind)
    if kind.kind == "f":
        data[:4] = -0.0, np.nan, -np.inf, np.finfo(kind).max
    elif kind.kind != "b":
        data[:2] = np.iinfo(kind).min, np.iinfo(kind).max
    return data.reshape(4, 3)


def views(dev, dtype):
    """Tensors that are views of every kind, each beside the array that it should equal."""
    data = table_of(dtype)
    x = dev.tensor(data, dtype=dtype)
    yield x, data
    yield x.transpose(), data.T
    yield x[1::2, 1:], data[1::2, 1:]
    yield x.flip(0), data[::-1]
    yield x[0].broadcast(2, 0), np.stack([data[0]] * 2)
    yield x[:0], data[:0]
    yield x[:, :0], data[:, :0]
    yield x[0, 1], data[0, 1, ...]


def gradients(f, *inputs, seed=None):
    """The gradient in each input of the sum of `f`, weighted by `seed`, from a plain backward pass."""
    traced = [x.leaky_trace() for x in inputs]
    y = f(*traced)
    grads = (y if seed is None else y * y.device.tensor(seed, y.shape, y.dtype)).sum().backward()
    found = [grads.get(x) for x in traced]
    assert [(g.shape, g.dtype) for g in found] == [(x.shape, x.dtype) for x in inputs]
    return found


def gradient(f, x, seed=None):
    return gradients(f, x, seed=seed)[0]


def unchosen(y):
    """A loss that passes over all of `y`."""
    return y.device.zeros(y.shape, tydiff.boolean).choose(y, 0).sum()


def assert_equal(actual, expected):
    """The same shape and values, where NaN equals NaN and 0.0 equals −0.0."""
    got = actual.numpy()
    assert isinstance(got, np.ndarray)
    wanted = np.asarray(expected, getattr(expected, "dtype", got.dtype))
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    if got.tobytes() != wanted.tobytes():  # NumPy's assertions are slow, so they only judge what may differ
        np.testing.assert_array_equal(got, wanted)


def assert_bits(actual, expected):
    assert_equal(actual, expected)
    assert actual.numpy().tobytes() == np.asarray(expected, actual.numpy().dtype).tobytes()


def assert_near(actual, expected, tolerance=None):
    """The same shape, and values within some roundings of the tensor's dtype."""
    got, wanted = actual.numpy(), np.asarray(expected, np.float64)
    tolerance = tolerance or {2: 8e-3, 4: 2e-5, 8: 1e-11}[got.itemsize]
    assert got.shape == wanted.shape
    if not (np.isfinite(wanted).all() and (abs(got - wanted) <= tolerance * (1 + abs(wanted))).all()):
        np.testing.assert_allclose(got.astype(np.float64), wanted, rtol=tolerance, atol=tolerance)


def refusals(*rows):
    """The test of some rows of (a call that takes the device, its error, the message with … for any text)."""

    @pytest.mark.parametrize(("call", "error", "message"), rows, ids=[row[2][:60] for row in rows])
    def test(dev, call, error, message):
        with pytest.raises(error, match="^" + ".*".join(map(re.escape, message.split("…")))) as caught:
            call(dev)
        assert caught.type is error

    return test
