"""What tydiff saves, it loads."""

import functools
import itertools
import os

import numpy as np
import pytest

import tydiff
from tests.checkpoint.samples import Net, bits, refusal, train
from tests.support import Holder
from tydiff import Cpu, Dim, data, f16, f32, f64, losses, nn, optim

OPTIMIZERS = [
    optim.Sgd,
    functools.partial(optim.Sgd, momentum=0.9, dampening=0.1),
    functools.partial(optim.Adam, amsgrad=True),
    functools.partial(optim.AdamW, overrides={"*bias": {"weight_decay": 0, "betas": (0.5, 0.6)}}),
    functools.partial(optim.RMSprop, momentum=0.5, centered=True),
]


class Batch(Dim): ...


def test_every_dtype_and_shape_keeps_its_bits_and_its_dims(dev, path):
    rng = np.random.default_rng(0)
    names = ["f16", "f32", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "boolean"]

    def model(random):
        members = {}
        for name, shape in itertools.product(names, [(), (0, 3), (Batch(2), 3)]):
            dtype = getattr(tydiff, name)
            like = dev.zeros(shape, dtype).numpy()
            noise = rng.integers(0, 2 if name == "boolean" else 256, like.nbytes, np.uint8).view(like.dtype)
            members[f"{name}{like.size}"] = nn.Buffer(
                dev.tensor(noise.reshape(shape) if random else like, shape, dtype)
            )
        return Holder(**members)

    saved, loaded = model(True), model(False)
    tydiff.save(path, saved)
    assert tydiff.load(path, loaded) is None
    assert bits(loaded) == bits(saved)
    assert type(loaded.f326.shape[0]) is Batch
    assert bits(Holder(**{name: nn.Buffer(x) for name, x in tydiff.load_tensors(path, dev).items()})) == bits(saved)


def test_a_weight_made_from_a_view_is_saved_by_its_values(cpu, path):
    values = np.arange(6.0).reshape(2, 3)
    x = cpu.tensor(values)
    tydiff.save(path, Holder(turned=nn.Parameter(x.transpose()), spread=nn.Buffer(x[0].broadcast(2, 0))))
    read = tydiff.load_tensors(path, cpu)
    assert (read["turned"].tolist(), read["spread"].tolist()) == (values.T.tolist(), [[0, 1, 2]] * 2)


@pytest.mark.parametrize("make", OPTIMIZERS)
@pytest.mark.parametrize("steps", [0, 2])
def test_an_optimizer_goes_on_with_the_same_bits_and_settings(path, make, steps):
    model, twin = Net(Cpu(0)), Net(Cpu(1))
    opt, twin_opt = make(model, lr=0.1), make(twin, lr=0.7)
    train(twin, twin_opt)
    model.second.bias.freeze()  # so it has no moments
    train(model, opt, steps)
    model.unfreeze()
    tydiff.save(path, model, opt)
    tydiff.load(path, twin, twin_opt)
    train(model, opt)
    train(twin, twin_opt)
    assert bits(twin, twin_opt) == bits(model, opt)


@pytest.mark.parametrize("stop", [4, 6])
def test_stopping_and_going_on_gives_the_bits_of_never_stopping(dev, path, stop):
    """With dropout, batch norm, shuffling, a schedule and a moving average; after an epoch, and within one."""
    rng = np.random.default_rng(0)
    x, y = dev.tensor(rng.normal(size=(16, 3))), dev.tensor(rng.normal(size=(16, 2)))
    start = dev.random_state

    def run(until, resume=False):
        net = nn.Linear(dev, 3, 8) >> nn.BatchNorm1d(dev, 8) >> nn.Dropout(0.5) >> nn.Linear(dev, 8, 2)
        whole = Holder(net=net, average=optim.MovingAverage(net, 0.5))
        opt = optim.AdamW(net, lr=0.1, schedule=optim.Warmup(3, then=optim.Cosine(9)))
        if resume:
            dev.random_state = tydiff.load(path, whole, opt)["random"]
        while opt.steps < until:
            epoch, done = divmod(opt.steps, 4)
            for inputs, targets in itertools.islice(data.batches((x, y), 4, seed=epoch), done, until - 4 * epoch):
                opt.step(losses.mse(net(inputs.leaky_trace()), targets).backward())
                whole.average.update(net)
        tydiff.save(path, whole, opt, extra={"random": dev.random_state})
        return bits(whole, opt)

    straight = run(10)
    dev.random_state = start
    assert run(stop) != straight
    assert run(10, resume=True) == straight


def test_a_checkpoint_moves_between_devices(dev, path):
    here, there, back = Net(Cpu(1)), Net(dev), Net(Cpu(2))
    opts = [optim.Adam(model) for model in (here, there, back)]
    train(here, opts[0])
    tydiff.save(path, here, opts[0])
    tydiff.load(path, there, opts[1])
    assert all(x.device is dev for x in [*there.state_dict().values(), *opts[1].state_dict().tensors.values()])
    tydiff.save(path, there, opts[1])
    tydiff.load(path, back, opts[2])
    assert bits(back, opts[2]) == bits(here, opts[0])
    train(there, opts[1])


@pytest.mark.parametrize(("saved", "loaded"), [(f16, f16), (f16, f64), (f64, f32)])
def test_weights_and_moments_take_the_models_precision(cpu, path, saved, loaded):
    model, twin = (nn.Linear(cpu, 2, 2, dtype=dtype) for dtype in (saved, loaded))
    opt, twin_opt = optim.Adam(model), optim.Adam(twin)
    opt.step(model(cpu.ones((2,), saved).leaky_trace()).sum().backward())
    tydiff.save(path, model, opt)
    tydiff.load(path, twin, twin_opt)
    assert twin.weight.tolist() == model.weight.astype(loaded).tolist()
    assert twin_opt.state_dict().tensors["bias.exp_avg"].tolist() == pytest.approx([0.1, 0.1])
    twin_opt.step(twin(cpu.ones((2,), loaded).leaky_trace()).sum().backward())


def test_the_optimizers_part_can_be_left_in_the_file(cpu, path):
    model, twin = Net(cpu), Net(cpu)
    train(model, opt := optim.Adam(model))
    tydiff.save(path, model, opt)
    tydiff.load(path, twin)
    assert bits(twin) == bits(model)
    assert tydiff.load_tensors(path, cpu).keys() == model.state_dict().keys()


def test_a_load_keeps_the_parameters_their_ties_and_a_pending_pass(cpu, path):
    def tied(value):
        w = nn.Parameter(cpu.tensor(value))
        return Holder(a=w, b=w, frozen=nn.Parameter(cpu.tensor(value)))

    tydiff.save(path, tied(5))
    model = tied(3)
    w, x = model.a, cpu.tensor(1)
    model.frozen.freeze()
    pending = x.leaky_trace() * w
    tydiff.load(path, model)
    assert model.a is model.b is w and w.item() == model.frozen.item() == 5 and model.frozen.frozen
    assert pending.backward().get(x).item() == 3


def test_an_index_buffer_cant_be_forged(cpu, path):
    tydiff.save(path, Holder(order=nn.Buffer(cpu.tensor([2, 0], dtype=tydiff.i64).as_index(3))))
    model = Holder(order=nn.Buffer(cpu.sample_indices((2,), 3)))
    tydiff.load(path, model)
    assert cpu.tensor([7, 8, 9]).gather(model.order).tolist() == [9, 7]
    assert "order: it holds 2, which is no Index[2]" in refusal(path, Holder(order=nn.Buffer(cpu.arange(2))))


@pytest.mark.parametrize("stem", ["", "a.b c", "модель", "[x]*", "n" * 240, os.fsdecode(b"\xff")])
@pytest.mark.parametrize("suffix", [".npz", ".NPZ", ".safetensors", ".SafeTensors"])
def test_the_file_has_exactly_the_name_given(cpu, tmp_path, monkeypatch, stem, suffix):
    monkeypatch.chdir(tmp_path)
    model, twin = Net(cpu), Net(cpu)
    tydiff.save(stem + suffix, model)
    assert os.listdir() == [stem + suffix]
    assert (tmp_path / (stem + suffix)).read_bytes().startswith(b"PK") == (suffix.lower() == ".npz")
    tydiff.load(stem + suffix, twin)
    assert bits(twin) == bits(model)


@pytest.mark.parametrize("name", ["blob", "run.bak", "model.bin", "model.pt"])
def test_a_file_with_another_suffix_is_known_by_its_content(cpu, path, name):
    model, twin = Net(cpu), Net(cpu)
    tydiff.save(path, model)
    tydiff.load(path.rename(path.with_name(name)), twin)
    assert bits(twin) == bits(model)


def test_any_key_can_name_a_tensor(cpu, path):
    keys = ["file", "allow_pickle", "a/b", "../up", "x.npy", "é 字", '"', "", "d/data.pkl"]
    model, twin = (Holder(**{key: nn.Parameter(cpu.sample_normal((2,))) for key in keys}) for _ in range(2))
    tydiff.save(path, model)
    tydiff.load(path, twin)
    assert bits(twin) == bits(model)


@pytest.mark.parametrize("key", ["__metadata__", "__tydiff__", "a\0b", "\udcff"])
def test_a_name_that_would_not_come_back_is_refused(cpu, path, key):
    with pytest.raises(tydiff.CheckpointError, match="rename"):
        tydiff.save(path, Holder(**{key: nn.Parameter(cpu.ones(()))}))
    assert not list(path.parent.iterdir())


def test_a_model_with_no_tensors_keeps_its_extra(path):
    tydiff.save(path, nn.ReLU(), extra=[1])
    assert tydiff.load(path, nn.ReLU()) == [1]


def test_equal_checkpoints_are_equal_files(path):
    tydiff.save(path, Net(Cpu(1)), extra={"a": 1})
    first = path.read_bytes()
    tydiff.save(path, Net(Cpu(1)), extra={"a": 1})
    assert path.read_bytes() == first
