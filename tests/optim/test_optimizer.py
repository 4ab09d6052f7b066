"""What the optimizers share: which parameters a step moves, their state, and their checks."""

import copy
import json
import math

import numpy as np
import pytest

from tests.support import bits_by_name, through_pickle
from tydiff import CheckpointError, Cpu, TapeError, f16, f32, losses, nn, optim
from tydiff.testing import assert_close

MAKERS = {
    "Sgd": lambda model: optim.Sgd(model, 0.1, 0.9, 0.5, schedule=optim.Cosine(9)),
    "AdamW": lambda model: optim.AdamW(model, 0.1, amsgrad=True, overrides={"*bias": {"betas": (0.5, 0.6)}}),
    "RMSprop": lambda model: optim.RMSprop(model, momentum=0.5, centered=True, schedule=optim.Warmup(5)),
}


def mlp(dev, **dtype):
    return nn.Linear(dev, 2, 3, **dtype) >> nn.Tanh() >> nn.Linear(dev, 3, 1, **dtype)


def gradients(model, grads=None):
    weight = model[0].weight
    x = weight.device.tensor([[1, 2], [-1, 0.5]], dtype=weight.dtype)
    return model(x.leaky_trace() if grads is None else x.trace(grads)).square().sum().backward()


def train(model, opt, steps):
    for _ in range(steps):
        opt.step(gradients(model))
    return bits_by_name(model.state_dict())


def state_of(opt):
    tensors, settings = opt.state_dict()
    return bits_by_name(tensors), settings


def moved(model, before):
    return [name for name, value in bits_by_name(model.state_dict()).items() if value != before[name]]


def test_a_step_skips_what_is_frozen_or_unreached_even_with_decay_and_momentum(dev):
    model = mlp(dev)
    model.idle = nn.Linear(dev, 1, 1)
    opt, before = optim.AdamW(model, weight_decay=0.5), bits_by_name(model.state_dict())
    grads = gradients(model, model.alloc_grads())
    model[0].freeze()
    opt.step(grads)
    assert moved(model, before) == ["2.weight", "2.bias"]

    before = bits_by_name(model.state_dict())
    grads.zero()
    opt.step(grads)
    assert moved(model, before) == []
    model.unfreeze()
    opt.step(gradients(model, grads))
    assert moved(model, before) == ["0.weight", "0.bias", "2.weight", "2.bias"]


@pytest.mark.parametrize("name", MAKERS)
def test_a_step_changes_neither_the_store_nor_a_pending_pass(dev, name):
    model, x = mlp(dev), dev.ones((2,))
    opt, grads = MAKERS[name](model), gradients(model)
    expected = model(x.leaky_trace()).sum().backward().get(x).tolist()
    pending = model(x.leaky_trace()).sum()
    held = {key: grads.get(p).tolist() for key, p in model.parameters().items()}
    opt.step(grads)
    opt.step(grads)
    assert {key: grads.get(p).tolist() for key, p in model.parameters().items()} == held
    assert pending.backward().get(x).tolist() == expected


def test_a_tied_parameter_moves_once_and_answers_to_either_name(dev):
    model = nn.Bias(dev, 1) >> nn.Bias(dev, 1)
    model[1].bias = model[0].bias
    opt = optim.Sgd(model, lr=1, overrides={"1.bias": {"lr": 0.25}})
    opt.step(model(dev.ones((1,)).leaky_trace()).sum().backward())
    assert model[0].bias.tolist() == [-0.5]


def test_setting_the_rate_leaves_the_overrides(dev):
    a, b = (nn.Parameter(dev.zeros(())) for _ in range(2))
    opt = optim.Sgd([a, b, a], lr=1, overrides={"1": {"lr": 2}})
    opt.lr = 0.5
    opt.step((a.leaky_trace() + b).backward())
    assert (opt.lr, a.item(), b.item()) == (0.5, -0.5, -2)


def test_micro_batches_add_up_to_the_whole_batch(dev):
    model, x, y = mlp(dev), dev.sample_normal((6, 2)), dev.sample_normal((6, 1))
    whole, grads = losses.mse(model(x.leaky_trace()), y).backward(), model.alloc_grads()
    for part, target in zip(x.split(2), y.split(2)):
        (losses.mse(model(part.trace(grads)), target) / 3).backward()
    for weight in model.parameters().values():
        assert_close(grads.get(weight), whole.get(weight))


def test_a_bad_step_changes_nothing():
    model, other = mlp(Cpu()), mlp(Cpu())
    opt = optim.Adam(model, schedule=lambda step: math.nan if step else 1)
    with pytest.raises(TapeError, match="names none of this optimizer's parameters"):
        opt.step(gradients(other, other.alloc_grads()))
    before = train(model, opt, 1), state_of(opt)
    with pytest.raises(TypeError, match=r"takes what loss.backward\(\) returns, got Tensor"):
        opt.step(Cpu().ones(()))
    with pytest.raises(ValueError, match="the schedule's factor at step 1 must be"):
        opt.step(gradients(model))
    assert (bits_by_name(model.state_dict()), state_of(opt)) == before and opt.steps == 1


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("dtype", [f32, f16])
@pytest.mark.parametrize("stop", [0, 3])
def test_resuming_gives_the_same_bits_and_a_snapshot_stays_as_it_was(dev, name, dtype, stop):
    model = mlp(dev, dtype=dtype)
    opt = MAKERS[name](model)
    opt.lr /= 2
    train(model, opt, stop)
    weights, (tensors, settings) = model.state_dict(), opt.state_dict()
    assert {x.dtype for x in tensors.values()} <= {f32}
    expected = train(model, opt, 3), state_of(opt)
    for moments in (tensors, tensors, {key: x.to(Cpu()) for key, x in tensors.items()}):
        model = mlp(dev, dtype=dtype)
        opt = MAKERS[name](model)
        model.load_state_dict(weights)
        opt.load_state_dict(optim.State(moments, json.loads(json.dumps(settings))))
        assert (train(model, opt, 3), state_of(opt)) == expected


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("clone", [copy.deepcopy, through_pickle])
def test_a_model_and_its_optimizer_copy_together(name, clone):
    model = mlp(Cpu())
    opt = MAKERS[name](model)
    train(model, opt, 2)
    twins = clone((model, opt))
    assert train(*twins, 2) == train(model, opt, 2)


def test_a_state_that_does_not_fit_is_refused_whole():
    model = mlp(Cpu())
    opt = optim.Adam(model)
    train(model, opt, 1)
    tensors, settings = opt.state_dict()
    train(model, opt, 1)
    before = state_of(opt)
    wrong = {**tensors, "0.bias.exp_avg": np.ones(4), "stray": np.ones(1)}
    del wrong["2.bias.exp_avg_sq"]
    renamed = {key.replace("0.weight", "w"): value for key, value in settings["parameters"].items()}
    for state, message in [
        ((wrong, settings), r"(?s)0.bias.exp_avg: its shape.*2.bias.exp_avg_sq: missing.*stray: .* no such moment"),
        ((tensors, settings | {"parameters": renamed}), "(?s)0.weight: missing.*w: .* no such parameter"),
        (optim.AdamW(model).state_dict(), "that of AdamW, not Adam"),
        ((tensors, settings | {"steps": -1}), "damaged"),
        ((tensors, settings | {"defaults": {"lr": "fast"}}), "damaged"),
        ((tensors, settings | {"parameters": dict.fromkeys(model.parameters())}), "damaged"),
        ((tensors, None), "damaged"),
    ]:
        with pytest.raises(CheckpointError, match=message):
            opt.load_state_dict(state)
    with pytest.raises(TypeError, match=r"what state_dict\(\) returns"):
        opt.load_state_dict(tensors)
    assert state_of(opt) == before


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda m: optim.Adam(m, lr=-1), ValueError, "Adam: lr must be a finite number of 0 or more"),
        (lambda m: optim.Adam(m, lr=optim.Cosine(3)), ValueError, "lr must be"),
        (lambda m: setattr(optim.Sgd(m), "lr", math.nan), ValueError, "lr must be"),
        (lambda m: optim.AdamW(m, betas=(0.9, 1)), ValueError, "betas must be two numbers"),
        (lambda m: optim.Sgd(m, nesterov=True), ValueError, "nesterov needs a momentum"),
        (lambda m: optim.Sgd(m, overrides={"*": {"nesterov": True}}), ValueError, "nesterov needs a momentum"),
        (lambda m: optim.Sgd(m, overrides={"*": {"eps": 1}}), ValueError, "no setting 'eps'"),
        (lambda m: optim.Sgd(m, overrides={"bias": {"lr": 1}}), ValueError, "'bias' in overrides matches no parameter"),
        (lambda m: optim.Sgd(m, overrides={"*bias": 0.1}), TypeError, "overrides maps patterns to dicts"),
        (lambda m: optim.Sgd(m, schedule=optim.Cosine), TypeError, "schedule must be a function"),
        (lambda m: optim.Sgd(nn.ReLU()), ValueError, "has no parameters"),
        (lambda m: optim.Sgd(m.state_dict()), TypeError, "'0.weight' is a Tensor, not a parameter"),
        (lambda m: optim.Sgd(m[0].weight), TypeError, "or a dict or list of parameters"),
        (lambda m: optim.Sgd([m, m]), TypeError, "attributes of one nn.Module"),
        (lambda m: optim.Sgd([{"params": m.parameters(), "lr": 1}]), TypeError, "with overrides="),
        (lambda m: setattr(optim.Sgd(m), "momentum", 0.9), AttributeError, "give momentum to the constructor"),
        (lambda m: optim.Cosine(0), ValueError, "Cosine: steps must be 1 or more"),
        (lambda m: optim.StepDecay(0), ValueError, "every must be 1 or more"),
        (lambda m: optim.Warmup(-1), ValueError, "steps must be 0 or more"),
        (lambda m: optim.MovingAverage(m, 2), ValueError, "decay must be a number from 0 to 1"),
        (lambda m: optim.MovingAverage(m).update(m[0]), ValueError, "the model differs at 0.weight"),
    ],
)
def test_mistakes_name_their_fix(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(mlp(Cpu()))


def test_cosine_stays_at_its_floor():
    assert [optim.Cosine(4, floor=0.2)(step) for step in (0, 2, 4, 8)] == pytest.approx([1, 0.6, 0.2, 0.2])


def test_an_f16_average_keeps_small_updates_and_resumes_with_the_same_bits(dev):
    model = nn.Bias(dev, 1, dtype=f16)
    average, resumed = optim.MovingAverage(model, 0.9999), optim.MovingAverage(model, 0.9999)
    for step in range(41):
        model.bias.assign(dev.full((1,), 2 if step else 1, f16))
        average.update(model)
        resumed.load_state_dict(average.state_dict()) if step <= 20 else resumed.update(model)
    assert_close(average.model.bias, [2 - 0.9999**40], rtol=0, atol=5e-4)
    assert bits_by_name(resumed.state_dict()) == bits_by_name(average.state_dict())
