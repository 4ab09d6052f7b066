"""Small models, and files written without tydiff."""

import io
import json
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save_file

import tydiff
from tests.support import bits_by_name
from tydiff import i64, nn


class Net(nn.Module):
    def __init__(self, dev, hidden=4):
        self.first, self.second = nn.Linear(dev, 3, hidden), nn.Linear(dev, hidden, 2)
        self.count = nn.Buffer(dev.sample_indices((), 1000).astype(i64))

    def __call__(self, x):
        return self.second(self.first(x).tanh())


def train(model, opt, steps=2):
    for step in range(steps):
        x = model.count.device.tensor(np.cos(np.arange(15.0) + step).reshape(5, 3))
        opt.step(model(x.leaky_trace()).square().mean().backward())


def arrays(model):
    return {name: x.numpy() for name, x in model.state_dict().items()}


def bits(model, opt=None):
    """Everything that a load can change, in a form that compares exactly."""
    tensors, settings = opt.state_dict() if opt else ({}, None)
    return bits_by_name({**model.state_dict(), **tensors}), settings


def refusal(path, model, opt=None, **options):
    """The message of a load that must fail and change nothing."""
    before = bits(model, opt)
    with pytest.raises(tydiff.CheckpointError) as caught:
        tydiff.load(path, model, opt, **options)
    assert bits(model, opt) == before
    assert str(caught.value).startswith(f"load: {path}: ")
    return str(caught.value)


def write(path, named, manifest=None):
    """As a user of NumPy or of safetensors would."""
    text = manifest if manifest is None or isinstance(manifest, str) else json.dumps(manifest)
    if path.suffix == ".npz":
        np.savez(path, **named, **({} if text is None else {"__tydiff__": np.frombuffer(text.encode(), np.uint8)}))
    else:
        save_file(named, path, metadata=None if text is None else {"__tydiff__": text})


def raw_safetensors(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def raw_npz(shape, data, method=zipfile.ZIP_STORED, name="w", descr="<f4"):
    header, archive = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": descr, "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(archive, "w", method) as file:
        file.writestr(f"{name}.npy", header.getvalue() + data)
    return archive.getvalue()
