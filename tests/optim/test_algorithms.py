"""The optimizers and schedules against PyTorch's."""

import numpy as np
import pytest

from tests.nn.twins import close, normal, ours, theirs
from tests.support import need
from tydiff import Cpu, nn, optim

torch = need("torch")

ADAM = [
    {},
    {"lr": 0.1, "betas": (0.5, 0.7), "eps": 0.01, "weight_decay": 0.3},
    {"lr": 0.1, "betas": (0.0, 0.3), "amsgrad": True, "maximize": True, "weight_decay": 0.1},
]
OPTIONS = {
    "Sgd": [
        {},
        {"lr": 0.1, "momentum": 0.9, "dampening": 0.4, "weight_decay": 0.2},
        {"lr": 0.1, "momentum": 0.5, "nesterov": True, "maximize": True, "weight_decay": 0.1},
        {"lr": 0.1, "dampening": 0.5},
    ],
    "Adam": ADAM,
    "AdamW": ADAM,
    "RMSprop": [
        {},
        {"alpha": 0.7, "eps": 0.01, "weight_decay": 0.2, "momentum": 0.8},
        {"lr": 0.1, "alpha": 0.5, "centered": True, "maximize": True, "weight_decay": 0.1},
    ],
}


def twin_of(name):
    return getattr(torch.optim, "SGD" if name == "Sgd" else name)


def pair(dev, dtype=np.float32):
    first = {"matrix": normal(3, 5), "bias": normal(5), "idle": normal(1)[0, ...]}
    first = {name: array.astype(dtype) for name, array in first.items()}
    return {name: nn.Parameter(x) for name, x in ours(dev, first).items()}, theirs(first)


def step_both(dev, opt, twin, weights, twin_weights, step):
    """The idle weight takes part only in every third step."""
    loss = 0
    for name, weight in weights.items():
        twin_weights[name].grad = None
        if name != "idle" or step % 3 == 1:
            slope = np.asarray(normal(*weight.shape, seed=step), weight.numpy().dtype)
            twin_weights[name].grad = torch.tensor(slope)
            loss += (ours(dev, slope).leaky_trace() * weight).sum()
    opt.step(loss.backward())
    twin.step()


@pytest.mark.parametrize(("name", "options"), [(name, options) for name in OPTIONS for options in OPTIONS[name]])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-12)])
def test_steps_and_moments(dev, name, options, dtype, tolerance):
    weights, twin_weights = pair(dev, dtype)
    opt, twin = getattr(optim, name)(weights, **options), twin_of(name)(twin_weights.values(), **options)
    for step in range(6):
        step_both(dev, opt, twin, weights, twin_weights, step)
    moments = {f"{key}.{m}": x for key, p in twin_weights.items() for m, x in twin.state[p].items() if m != "step"}
    got, wanted = weights | opt.state_dict().tensors, twin_weights | moments
    assert got.keys() == wanted.keys()
    for key in got:
        close(got[key], wanted[key], tolerance)


def schedules(twin):
    kinds = torch.optim.lr_scheduler
    return {
        optim.StepDecay(3, 0.5): lambda: kinds.StepLR(twin, 3, 0.5),
        optim.Cosine(8): lambda: kinds.CosineAnnealingLR(twin, 8),
        optim.Warmup(4): lambda: kinds.LinearLR(twin, 1 / 4, total_iters=3),
        optim.Warmup(4, then=optim.Cosine(6)): lambda: kinds.SequentialLR(
            twin, [kinds.LinearLR(twin, 1 / 4, total_iters=3), kinds.CosineAnnealingLR(twin, 6)], [4]
        ),
    }


@pytest.mark.parametrize("schedule", schedules(None), ids=repr)
def test_schedules_and_overrides(schedule):
    dev = Cpu()
    weights, twin_weights = pair(dev)
    matrix, bias, idle = twin_weights.values()
    overrides = {
        "*i*": {"weight_decay": 0, "lr": 0.3},
        "mat*": {"weight_decay": 0.5, "lr": 0.1},
        "idle": {"amsgrad": True},
    }
    opt = optim.AdamW(weights, lr=0.1, schedule=schedule, overrides=overrides)
    groups = [{"params": matrix, "weight_decay": 0.5, "lr": 0.1}, {"params": bias}, {"params": idle, "amsgrad": True}]
    twin = torch.optim.AdamW(groups, lr=0.3, weight_decay=0)
    scheduler = schedules(twin)[schedule]()
    for step in range(8):
        assert opt.scheduled_lr == pytest.approx(scheduler.get_last_lr()[0])
        step_both(dev, opt, twin, weights, twin_weights, step)
        scheduler.step()
    for key in weights:
        close(weights[key], twin_weights[key])


def test_moving_average(dev):
    model, twin = nn.BatchNorm1d(dev, 3), torch.nn.BatchNorm1d(3)
    average = optim.MovingAverage(model, 0.8)
    twin_average = torch.optim.swa_utils.AveragedModel(
        twin, multi_avg_fn=torch.optim.swa_utils.get_ema_multi_avg_fn(0.8)
    )
    for step in range(4):
        twin(theirs(normal(4, 3, seed=step)))
        twin.weight.data += theirs(normal(3, seed=step)).detach()
        model.load_state_dict(twin.state_dict())
        average.update(model)
        twin_average.update_parameters(twin)
    for name, value in average.model.state_dict().items():
        close(value, twin_average.module.state_dict()[name])
    assert model.training and not model.weight.frozen
    assert not average.model.training and average.model.weight.frozen
