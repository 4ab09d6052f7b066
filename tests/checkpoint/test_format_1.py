"""Files that release 0.1 wrote. Every later release must open them whole, so they are never written again."""

import hashlib
from pathlib import Path

import numpy as np
import pytest

import tydiff
from tests.checkpoint.samples import Net, arrays, train
from tydiff import Cpu, boolean, f16, i64, nn, optim

FOLDER = Path(__file__).with_name("format_1")
FILES = {
    "sgd.npz": ("fddd9e35", optim.Sgd, {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
    "adam.npz": ("c0a6b50a", optim.Adam, {"betas": (0.7, 0.8), "eps": 1e-3, "maximize": True}),
    "adamw.safetensors": ("24476ded", optim.AdamW, {"amsgrad": True, "overrides": {"*bias": {"lr": 0.3}}}),
    "rmsprop.safetensors": ("fc00f130", optim.RMSprop, {"alpha": 0.6, "momentum": 0.5, "centered": True}),
}


def blank(dev):
    model = Net(dev)
    model.tied = model.first.bias
    model.mask, model.half = nn.Buffer(dev.zeros((2,), boolean)), nn.Buffer(dev.zeros((1, 2), f16))
    return model


def as_saved(dev, kind, options):
    """The run that a file was saved from."""
    model = blank(dev)
    for parameter in model.parameters().values():
        parameter.assign(dev.tensor(np.sin(np.arange(1, 1 + np.prod(parameter.shape))).reshape(parameter.shape)))
    model.count.assign(dev.tensor(2**40, dtype=i64))
    model.mask.assign(dev.tensor([True, False], dtype=boolean))
    model.half.assign(dev.tensor([[0.5, -3]], dtype=f16))
    opt = kind(model, lr=0.05, schedule=optim.StepDecay(1, 0.5), **options)
    train(model, opt)
    return model, opt


@pytest.mark.parametrize("name", FILES)
def test_the_run_goes_on_from_the_file(dev, name):
    digest, kind, options = FILES[name]
    assert hashlib.sha256((FOLDER / name).read_bytes()).hexdigest().startswith(digest)
    model = blank(dev)
    opt = kind(model, schedule=optim.StepDecay(1, 0.5))
    extra = tydiff.load(FOLDER / name, model, opt)

    cpu = Cpu()
    cpu.random_state = extra.pop("random_state")
    assert cpu.random_state == Cpu(seed=1).random_state
    assert extra == {"epoch": 3, "best": float("inf"), "notes": ["é", None, 0.1, True]}
    straight, straight_opt = as_saved(dev, kind, options)
    train(model, opt)
    train(straight, straight_opt)
    assert (opt.steps, opt.lr, model.count.item()) == (4, 0.05, 2**40)
    for key, values in arrays(straight).items():
        np.testing.assert_allclose(arrays(model)[key], values, rtol=1e-4, atol=1e-5)
