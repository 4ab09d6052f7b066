"""The workloads in tydiff, through its public API. Sizes come from the command line, so tensors are typed `Any`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any

import tydiff
from tydiff import Cpu, Cuda, Device, Dim, boolean, cpu, f32, f64, i64, losses, nn, optim, vjp

from ..inputs import GPT2, LEARNING_RATE, LINK, Array, Inputs
from ..rows import Case
from ..transformer import Batch, Block, BlockByHand, Heads, Part, Seq, Width
from . import Job

Op = Callable[..., Any]

_DTYPES: dict[str, Any] = {"float32": f32, "float64": f64, "int64": i64, "bool": boolean}
_IN, _OUT = "attention.in_proj_", "attention.out_proj."


class Kinds(Dim): ...


class _Mlp(nn.Module):
    def __init__(self, dev: Device, sizes: Mapping[str, int]) -> None:
        self.first = nn.Linear(dev, sizes["inp"], sizes["first"])
        self.second = nn.Linear(dev, sizes["first"], sizes["second"])
        self.head = nn.Linear(dev, sizes["second"], sizes["classes"])

    def __call__(self, x: Any) -> Any:
        return self.head(self.second(self.first(x).relu()).relu())


class _Weight(nn.Module):
    def __init__(self, weight: Any) -> None:
        self.weight = nn.Parameter(weight)


def _chain(x: Any, w: Any, links: int) -> Any:
    for _ in range(links):
        x = x + (x * w).tanh() * LINK
    return x


def _ops(sizes: Mapping[str, int]) -> dict[str, Op]:
    return {
        "chain": lambda x, w: _chain(x, w, sizes["links"]),
        "sort": lambda x: x.sort(),
        "topk": lambda x: x.topk(sizes["k"])[0],
        "unique": lambda x: x.unique(Kinds),
        "choose": lambda a, b, mask: mask.choose(a, b),
        "scatter_add": lambda updates, base, ids: base.scatter(ids, updates, op="add"),
        "scatter_max": lambda updates, base, ids: base.scatter(ids, updates, op="max"),
        "embedding": lambda table, ids: table.gather(ids),
        "cross_entropy": losses.cross_entropy,
        "softmax": lambda x: x.softmax(),
        "layer_norm": lambda x, weight, bias: x.layer_norm(weight, bias),
        "gelu_tanh": lambda x: x.gelu(approximate="tanh"),
        "gelu_erf": lambda x: x.gelu(),
        "matmul": lambda a, b: a @ b,
        "conv2d": lambda x, weight: x.conv2d(weight, padding=sizes["kernel"] // 2),
    }


def _op(op: Op, variant: str, leaves: list[Any], constants: list[Any], seed: Any) -> Job:
    first, rest = leaves[0], [*leaves[1:], *constants]

    def pull() -> tuple[Any, Any]:
        y, pullback = vjp(lambda x: op(x, *rest), first)
        return y, pullback(seed)

    def weigh() -> tuple[Any, ...]:
        y = op(first.leaky_trace(), *rest)
        grads = (y * seed).sum().backward()
        return y, *(grads.get(leaf) for leaf in leaves)

    return Job({"forward": lambda: (op(first, *rest),), "vjp": pull, "leaky_trace": weigh}[variant])


def _step(model: Any, loss_of: Op, variant: str, weights: dict[str, Any], x: Any, y: Any) -> Job:
    model.load_state_dict(weights)
    parameters = [model.parameters()[name] for name in weights]
    opt = optim.Adam(model, lr=LEARNING_RATE)
    store = model.alloc_grads() if variant == "trace(grads)" else None

    def run() -> tuple[Any, Any]:
        if store is not None:
            store.zero()
        loss = loss_of(model(x.leaky_trace() if store is None else x.trace(store)), y)
        grads = loss.backward()
        opt.step(grads)
        return loss, grads

    return Job(run, lambda result: [result[0], *map(result[1].get, parameters)])


def _adam(weight: Any, gradient: Any) -> Job:
    model = _Weight(weight)
    opt = optim.Adam(model, lr=LEARNING_RATE)
    grads = (gradient.trace(model.alloc_grads()) * model.weight).sum().backward()
    return Job(lambda: opt.step(grads), lambda _: [model.weight])


def _gpt2(dev: Device, prompt: list[int], tokens: int) -> Job:
    example = import_module("examples.gpt2")
    model = example.load_model(dev, GPT2)
    model.config = replace(model.config, end_token=None)
    return Job(lambda: [dev.tensor(list(example.generate(dev, model, prompt, tokens, 1, 1.0)), dtype=i64)])


class Library:
    def __init__(self, device: str) -> None:
        self.gpu = device == "cuda"
        self.dev: Device = Cuda(seed=0) if self.gpu else Cpu(seed=0)

    def describe(self) -> str:
        return f"{tydiff.__version__}, {self.dev!r}"

    def _tensor(self, array: Array) -> Any:
        return self.dev.tensor(array, array.shape, _DTYPES[array.dtype.name])

    def jobs(self, case: Case, inputs: Inputs, variant: str) -> list[Job]:
        workload, sizes = case.row.workload, case.sizes
        named = {name: self._tensor(array) for name, array in inputs.leaves.items()}
        constants = [self._tensor(array) for array in inputs.constants.values()]
        if workload == "gpt2":
            return [_gpt2(self.dev, constants[0].tolist(), sizes["tokens"])]
        if workload == "adam":
            return [_adam(named["weight"], constants[0])]
        if workload == "mlp":
            x, labels = constants[0], constants[1].as_index(sizes["classes"])
            return [_step(_Mlp(self.dev, sizes), losses.cross_entropy, variant, named, x, labels)]
        if workload == "transformer":
            shape = (Batch(sizes["batch"]), Seq(sizes["tokens"]), Width(sizes["heads"] * sizes["part"]))
            x, target = (tensor.realize(shape) for tensor in constants)
            kind = BlockByHand if case.row.by_hand else Block
            block = kind(self.dev, Heads(sizes["heads"]), Part(sizes["part"]))
            named = {name.replace("qkv.", _IN).replace("mix.", _OUT): weight for name, weight in named.items()}
            return [_step(block, losses.mse, variant, named, x, target)]
        if workload == "cross_entropy":
            constants = [constants[0].as_index(sizes["n"])]
        assert inputs.cotangent is not None
        return [_op(_ops(sizes)[workload], variant, list(named.values()), constants, self._tensor(inputs.cotangent))]

    def numpy(self, tensor: Any) -> Array:
        array: Array = tensor.numpy().copy()
        return array

    def wait(self, result: object) -> None:
        if self.gpu:
            self.dev.synchronize()

    def release(self) -> None:
        cpu.empty_pool()
        if self.gpu:
            import_module("cupy").get_default_memory_pool().free_all_blocks()

    def gpu_bytes(self) -> int:
        return int(import_module("cupy").get_default_memory_pool().total_bytes())
