"""The workloads in PyTorch eager. Where the fastest spelling depends on the machine, there are several."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..inputs import GPT2, LEARNING_RATE, LINK, Array, Inputs
from ..rows import Case
from . import Job

Op = Callable[..., Tensor]


def _mlp(p: Mapping[str, Tensor], x: Tensor, labels: Tensor) -> Tensor:
    hidden = F.linear(x, p["first.weight"], p["first.bias"]).relu_()
    hidden = F.linear(hidden, p["second.weight"], p["second.bias"]).relu_()
    return F.cross_entropy(F.linear(hidden, p["head.weight"], p["head.bias"]), labels)


def _transformer(p: Mapping[str, Tensor], x: Tensor, target: Tensor, heads: int) -> Tensor:
    def linear(name: str, x: Tensor) -> Tensor:
        return F.linear(x, p[f"{name}.weight"], p[f"{name}.bias"])

    def norm(name: str, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], p[f"{name}.weight"], p[f"{name}.bias"])

    parts = linear("qkv", norm("attention_norm", x)).chunk(3, -1)
    q, k, v = (part.view(*x.shape[:2], heads, -1).transpose(1, 2) for part in parts)
    x = x + linear("mix", F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
    return F.mse_loss(x + linear("down", F.gelu(linear("up", norm("mlp_norm", x)))), target)


def _chain(x: Tensor, w: Tensor, links: int) -> Tensor:
    for _ in range(links):
        x = x + (x * w).tanh() * LINK
    return x


# torch.unique sorts and has no backward, so both spellings find the first occurrences, then gather them.
def _unique_by_inverse(x: Tensor) -> Tensor:
    values, inverse = torch.unique(x.detach(), return_inverse=True)
    first = torch.full_like(values, len(x), dtype=torch.int64)
    first.scatter_reduce_(0, inverse, torch.arange(len(x), device=x.device), "amin")
    return x.index_select(0, first.sort().values)


def _unique_by_sort(x: Tensor) -> Tensor:
    values, order = x.detach().sort(stable=True)
    starts = F.pad(values[1:] != values[:-1], (1, 0), value=True)
    return x.index_select(0, order[starts].sort().values)


def _spread(ids: Tensor, updates: Tensor) -> Tensor:
    return ids if updates.ndim == 1 else ids[:, None].expand_as(updates)


def _ops(sizes: Mapping[str, int]) -> dict[str, Op | dict[str, Op]]:
    return {
        "chain": lambda x, w: _chain(x, w, sizes["links"]),
        "sort": lambda x: x.sort(stable=True).values,
        "topk": lambda x: x.topk(sizes["k"]).values,
        "unique": {"unique, scatter_reduce": _unique_by_inverse, "stable sort": _unique_by_sort},
        "choose": lambda a, b, mask: torch.where(mask, a, b),
        "scatter_add": {
            "index_add": lambda updates, base, ids: base.index_add(0, ids, updates),
            "scatter_add": lambda updates, base, ids: base.scatter_add(0, _spread(ids, updates), updates),
        },
        "scatter_max": {
            "index_reduce": lambda updates, base, ids: base.index_reduce(0, ids, updates, "amax"),
            "scatter_reduce": lambda updates, base, ids: base.scatter_reduce(0, _spread(ids, updates), updates, "amax"),
        },
        "embedding": {
            "embedding": lambda table, ids: F.embedding(ids, table),
            "index_select": lambda table, ids: table.index_select(0, ids),
        },
        "cross_entropy": F.cross_entropy,
        "softmax": lambda x: x.softmax(-1),
        "layer_norm": lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias),
        "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
        "gelu_erf": F.gelu,
        "matmul": torch.matmul,
        "conv2d": lambda x, weight: F.conv2d(x, weight, padding=sizes["kernel"] // 2),
    }


def _op(op: Op, spelling: str, variant: str, leaves: list[Tensor], constants: list[Tensor], seed: Tensor) -> Job:
    wanted = {"forward": [], "vjp": leaves[:1], "leaky_trace": leaves}[variant]
    for leaf in wanted:
        leaf.requires_grad_()

    def run() -> tuple[Tensor, ...]:
        y = op(*leaves, *constants)
        if variant == "forward":
            return (y,)
        if variant == "vjp":
            return y, *torch.autograd.grad(y, wanted, seed)
        return y, *torch.autograd.grad((y * seed).sum(), wanted)

    return Job(run, spelling=spelling)


def _step(loss_of: Callable[[], Any], parameters: list[Tensor]) -> Job:
    opt = torch.optim.Adam([p.requires_grad_() for p in parameters], lr=LEARNING_RATE, fused=True)

    def run() -> tuple[Any, ...]:
        loss = loss_of()
        loss.backward()
        opt.step()
        gradients = [p.grad for p in parameters]
        opt.zero_grad()
        return loss, *gradients

    return Job(run)


def _adam(weight: Tensor, gradient: Tensor) -> Job:
    opt = torch.optim.Adam([weight.requires_grad_()], lr=LEARNING_RATE, fused=True)
    weight.grad = gradient
    return Job(opt.step, lambda _: [weight])


def _gpt2(prompt: Tensor, tokens: int) -> Job:
    model = import_module("transformers").GPT2LMHeadModel.from_pretrained(GPT2).to(prompt.device)
    model.generation_config.eos_token_id = None

    def run() -> tuple[Tensor]:
        with torch.inference_mode():
            return (model.generate(prompt[None], max_new_tokens=tokens, do_sample=False)[0, len(prompt) :],)

    return Job(run)


class Library:
    def __init__(self, device: str) -> None:
        self.device = device
        self.gpu = device == "cuda"
        if self.gpu and not torch.cuda.is_available():
            raise RuntimeError(f"PyTorch {torch.__version__} finds no GPU; it needs a CUDA build, a driver and a card")
        warnings.filterwarnings("ignore", "index_reduce.. is in beta")
        # Deterministic mode would otherwise also fill each new buffer, which the comparison doesn't ask for.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]

    def describe(self) -> str:
        where = torch.cuda.get_device_name() if self.gpu else f"{torch.get_num_threads()} threads"
        return f"{torch.__version__}, {where}"

    def jobs(self, case: Case, inputs: Inputs, variant: str) -> list[Job]:
        workload = case.row.workload
        if self.gpu:
            torch.use_deterministic_algorithms(workload == "scatter_add")
        named = {name: torch.tensor(array, device=self.device) for name, array in inputs.leaves.items()}
        leaves = list(named.values())
        constants = [torch.tensor(array, device=self.device) for array in inputs.constants.values()]
        if workload == "gpt2":
            return [_gpt2(constants[0], case.sizes["tokens"])]
        if workload == "adam":
            return [_adam(leaves[0], constants[0])]
        if workload in ("mlp", "transformer"):
            x, y = constants
            if workload == "mlp":
                return [_step(lambda: _mlp(named, x, y), leaves)]
            return [_step(lambda: _transformer(named, x, y, case.sizes["heads"]), leaves)]
        seed = torch.tensor(inputs.cotangent, device=self.device)
        ops = _ops(case.sizes)[workload]
        spellings = ops if isinstance(ops, dict) else {"": ops}
        return [_op(op, spelling, variant, leaves, constants, seed) for spelling, op in spellings.items()]

    def numpy(self, tensor: Tensor) -> Array:
        return tensor.detach().cpu().numpy().copy()

    def wait(self, result: object) -> None:
        if self.gpu:
            torch.cuda.synchronize()

    def release(self) -> None:
        if self.gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def gpu_bytes(self) -> int:
        return torch.cuda.max_memory_reserved()
