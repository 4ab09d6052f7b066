"""A load makes no second copy of what it reads."""

import numpy as np
import pytest

import tydiff
from tests.checkpoint.samples import Net, bits, train, write
from tests.support import Holder, peak_bytes
from tydiff import nn, optim


@pytest.fixture(autouse=True)
def _in_numpy(monkeypatch):
    monkeypatch.setenv("TYDIFF_NATIVE", "0")  # so that tracemalloc sees every array


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("kind", ["safetensors", "plain", "compressed and Fortran-ordered"])
def test_a_load_needs_little_more_memory_than_the_tensors(tmp_path, dtype, kind):
    cpu, path = tydiff.Cpu(), tmp_path / ("a.safetensors" if kind == "safetensors" else "a.npz")
    values = np.ones((1000, 500), dtype, order="F" if "Fortran" in kind else "C")
    named = {"a": values, "tied": values, "unused": values}
    np.savez_compressed(path, **named) if "compressed" in kind else write(path, named)
    w = nn.Parameter(cpu.zeros(values.shape))
    size = 4 * values.size
    assert size <= peak_bytes(lambda: tydiff.load(path, Holder(a=w, tied=w), strict=False)) < 1.5 * size
    assert peak_bytes(lambda: tydiff.load_tensors(path, cpu)) < 1.5 * 3 * values.nbytes


def test_an_optimizers_state_is_not_copied_either(path):
    model, twin = (Net(tydiff.Cpu(), hidden=100_000) for _ in range(2))
    opt, twin_opt = optim.Adam(model), optim.Adam(twin)
    train(model, opt, 1)
    tydiff.save(path, model, opt)
    size = path.stat().st_size
    assert peak_bytes(lambda: tydiff.load(path, twin, twin_opt)) < 1.2 * size
    assert bits(twin, twin_opt) == bits(model, opt)
