"""The checks of the image ops, and of the ops that take a pattern."""

from __future__ import annotations

from typing import Any

from ..dtypes import FLOATS, NUMBERS
from ..shape_rules import images, patterns
from ..shape_rules.kinds import Kind
from .ops import FUNCTIONS, rule, shape_or_none, together
from .results import Result
from .symbols import Undecided, beside
from .tensors import TENSOR
from .values import Operand, tensor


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
    arguments = x.shape, tensor(weight).shape, shape_or_none(bias), stride, padding, dilation, groups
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


def _literal(pattern: object) -> str:
    if not isinstance(pattern, str):
        raise Undecided
    return pattern


@rule("rearrange")
def _rearrange(op: str, x: Operand, pattern: object, /, **dims: Any) -> Result:
    return patterns.rearrange(
        x.shape, _literal(pattern), {name: beside(dim, *x.shape) for name, dim in dims.items()}
    ).shape


@rule("einsum", FUNCTIONS)
def _einsum(op: str, pattern: object, /, *tensors: object) -> Result:
    operands = list(map(tensor, tensors))
    for x in operands:
        x.require(op, NUMBERS)
        together(op, operands[0], x)
    return patterns.einsum(_literal(pattern), [x.shape for x in operands]).shape
