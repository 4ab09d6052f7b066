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


class Block(nn.Module, Generic[D]):
    """Maps `(Batch, Seq, Width)` to the same shape, where the width is `heads * part`."""

    def __init__(self, dev: D, heads: Heads, part: Part) -> None:
        width = Width(heads * part)
        self.heads, self.part = heads, part
        self.attention_norm = nn.LayerNorm(dev, width)
        self.attention = nn.MultiHeadAttention(dev, width, heads)
        self.mlp_norm = nn.LayerNorm(dev, width)
        self.up = nn.Linear(dev, width, 4 * width)
        self.down = nn.Linear(dev, 4 * width, width)

    def __call__(self, x: Tokens[D, T]) -> Tokens[D, T]:
        attended = x + self.attend(self.attention_norm(x))
        return attended + self.down(self.up(self.mlp_norm(attended)).gelu())

    def attend(self, x: Tokens[D, T]) -> Tokens[D, T]:
        return self.attention(x, causal=True)


class BlockByHand(Block[D]):
    """The same, with the attention spelled out in ops, which keep its weights for the backward pass."""

    def attend(self, x: Tokens[D, T]) -> Tokens[D, T]:
        batch, seq, width = x.shape
        packed = x.linear(self.attention.in_proj_weight, self.attention.in_proj_bias)
        q, k, v = (
            third.reshape((batch, seq, self.heads, self.part)).transpose(1, 2)
            for third in packed.split((width, width, width), -1)
        )
        future = x.device.ones((seq, seq), boolean).triu(1)
        mixed = ((q / math.sqrt(self.part)) @ k.transpose()).masked_fill(future, -math.inf).softmax() @ v
        return self.attention.out_proj(mixed.transpose(1, 2).reshape(x.shape))
