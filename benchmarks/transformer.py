"""A transformer block in tydiff: pre-norm causal self-attention, then a GELU MLP four times as wide."""

from __future__ import annotations

import math
from typing import Generic, TypeAlias, TypeVar

from tydiff import Device, Dim, Tensor, boolean, f32, nn


class Batch(Dim): ...


class Seq(Dim): ...


class Width(Dim): ...


class Heads(Dim): ...


class Part(Dim): ...


D = TypeVar("D", bound=Device)
T = TypeVar("T")

Tokens: TypeAlias = Tensor[tuple[Batch, Seq, Width], f32, D, T]


class _Norm(nn.Module, Generic[D]):
    def __init__(self, dev: D, width: Width) -> None:
        self.weight = nn.Parameter(dev.ones((width,)))
        self.bias = nn.Parameter(dev.zeros((width,)))

    def __call__(self, x: Tokens[D, T]) -> Tokens[D, T]:
        return x.layer_norm(self.weight, self.bias)


class Block(nn.Module, Generic[D]):
    """Maps `(Batch, Seq, Width)` to the same shape, where the width is `heads * part`."""

    def __init__(self, dev: D, seq: Seq, heads: Heads, part: Part) -> None:
        width = Width(heads * part)
        self.heads, self.part = heads, part
        self.future = dev.ones((seq, seq), boolean).triu(1)
        self.attention_norm = _Norm(dev, width)
        self.qkv = nn.Linear(dev, width, 3 * width)
        self.mix = nn.Linear(dev, width, width)
        self.mlp_norm = _Norm(dev, width)
        self.up = nn.Linear(dev, width, 4 * width)
        self.down = nn.Linear(dev, 4 * width, width)

    def __call__(self, x: Tokens[D, T]) -> Tokens[D, T]:
        attended = x + self._attend(self.attention_norm(x))
        return attended + self.down(self.up(self.mlp_norm(attended)).gelu())

    def _attend(self, x: Tokens[D, T]) -> Tokens[D, T]:
        batch, seq, width = x.shape
        q, k, v = (
            third.reshape((batch, seq, self.heads, self.part)).transpose(1, 2)
            for third in self.qkv(x).split((width, width, width), -1)
        )
        scores = (q / math.sqrt(self.part)) @ k.transpose()
        mixed = scores.masked_fill(self.future, -math.inf).softmax() @ v
        return self.mix(mixed.transpose(1, 2).reshape(x.shape))
