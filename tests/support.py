"""What tests in more than one folder share."""

import importlib
import os
import pickle
import tracemalloc
from pathlib import Path

import pytest

from tydiff import nn

ROOT = Path(__file__).resolve().parents[1]


def unavailable(reason):
    """Skips a test that lacks something, except in CI, where it fails."""
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, and CI must not skip its tests")
    pytest.skip(reason, allow_module_level=True)


def need(package):
    """Imports a package that only some tests use."""
    try:
        return importlib.import_module(package)
    except ImportError:
        unavailable(f"{package} is not installed")


class Holder(nn.Module):
    def __init__(self, **members):
        vars(self).update(members)


def through_pickle(thing):
    return pickle.loads(pickle.dumps(thing))


def bits_by_name(tensors):
    """A dict of tensors, in a form that compares exactly."""
    return {name: (x.shape, x.dtype, x.numpy().tobytes()) for name, x in tensors.items()}


def assert_same_bits(got, expected):
    """Of two NumPy arrays."""
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert got.tobytes() == expected.tobytes()


def _traced(action):
    tracemalloc.start()
    try:
        return action(), *tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def held_bytes(action):
    """What is still allocated after `action`, while its result lives."""
    return _traced(action)[1]


def peak_bytes(action):
    return _traced(action)[2]
