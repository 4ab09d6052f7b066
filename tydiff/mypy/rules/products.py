"""Matrix products, and the ops that take a weight and a bias."""

from __future__ import annotations

from ...dtypes import FLOATS, NUMBERS
from ...shape_rules import (
    products,
)
from ..calls import Rule
from ..results import Result
from ..tensors import TENSOR
from ..values import Operand, tensor
from .operands import shape_or_none, together
from .table import rule


@rule("__matmul__")
def _matmul(op: str, x: Operand, other: object) -> Result:
    x.require(op, NUMBERS)
    together(op, x, other)
    return products.matmul(x.shape, tensor(op, "the right operand", other).shape)


@rule("linear", TENSOR, products.linear)
@rule("layer_norm", TENSOR, products.layer_norm)
def _affine(op: str, shapes: Rule, x: Operand, weight: object, bias: object = None, eps: object = None) -> Result:
    x.require(op, FLOATS)
    together(op, x, weight, bias)
    return shapes(x.shape, tensor(op, "the weight", weight).shape, shape_or_none(op, "the bias", bias))
