"""Convolutions, pools and upscaling."""

from __future__ import annotations

from ...dtypes import FLOATS, NUMBERS
from ...shape_rules import (
    images,
)
from ...shape_rules.kinds import Kind
from ..results import Result
from ..tensors import TENSOR
from ..values import Operand, tensor
from .operands import shape_or_none, together
from .table import rule


@rule("conv1d conv2d conv_transpose2d")
def _conv(
    op: str,
    x: Operand,
    weight: object,
    stride: object = 1,
    padding: object = 0,
    dilation: object = 1,
    groups: object = 1,
    *,
    bias: object = None,
    output_padding: object = 0,
) -> Result:
    x.require(op, FLOATS)
    together(op, x, weight, bias)
    shapes = x.shape, tensor(op, "the weight", weight).shape, shape_or_none(op, "the bias", bias)
    arguments = *shapes, stride, padding, dilation, groups
    if op == "conv_transpose2d":
        return images.conv_transpose2d(*arguments, output_padding)[1]
    return images.conv(op, *arguments)[1]


@rule("max_pool2d min_pool2d", TENSOR, NUMBERS)
@rule("avg_pool2d", TENSOR, FLOATS)
def _pool(
    op: str,
    kind: Kind,
    x: Operand,
    kernel: object,
    stride: object = None,
    padding: object = 0,
    dilation: object = 1,
    count_include_pad: object = True,
) -> Result:
    x.require(op, kind)
    return images.pool(op, x.shape, kernel, stride, padding, dilation)[1]


@rule("upscale2d")
def _upscale(
    op: str, x: Operand, scale: object = None, mode: object = "nearest", size: object = None, **_: object
) -> Result:
    if mode == "bilinear":
        x.require(op, FLOATS)
    return images.upscale2d(x.shape, scale, size)
