"""Ops whose result's shape comes from a pattern string."""

from __future__ import annotations

from typing import Any

from ...dtypes import NUMBERS
from ...shape_rules import (
    patterns,
)
from ..results import Result
from ..symbols import Undecided, beside
from ..values import Operand, tensor
from .operands import together
from .table import FUNCTIONS, rule


def _literal(pattern: object) -> str:
    if not isinstance(pattern, str):
        raise Undecided
    return pattern


@rule("rearrange")
def _rearrange(op: str, x: Operand, pattern: object, /, **dims: Any) -> Result:
    sizes = {name: beside(dim, *x.shape) for name, dim in dims.items()}
    return patterns.rearrange(x.shape, _literal(pattern), sizes).shape


@rule("einsum", FUNCTIONS)
def _einsum(op: str, pattern: object, /, *tensors: object) -> Result:
    operands = [tensor(op, "each operand", x) for x in tensors]
    for x in operands:
        x.require(op, NUMBERS)
        together(op, operands[0], x)
    return patterns.einsum(_literal(pattern), [x.shape for x in operands]).shape
