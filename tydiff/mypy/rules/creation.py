"""Making tensors."""

from __future__ import annotations

from ...dtypes import FLOATS, f32, plain
from ...shape_rules import (
    movement,
)
from ...shape_rules.kinds import require
from ..results import Result
from ..symbols import resized
from ..values import Operand
from .operands import given_shape
from .table import DEVICE, rule


@rule("zeros_like ones_like")
def _like(op: str, x: Operand, shape: object = None) -> None:
    if shape is not None:
        given_shape(op, shape)


@rule("zeros ones sample_normal sample_uniform", DEVICE)
def _create(op: str, dev: object, shape: object, dtype: object = f32) -> Result:
    kind = plain(op, dtype)
    if op.startswith("sample"):
        require(op, kind, FLOATS)
    return given_shape(op, shape)


@rule("tensor", DEVICE)
def _from_data(op: str, dev: object, data: object, shape: object = None, dtype: object = f32) -> None:
    plain(op, dtype)
    sizes = []
    while isinstance(data, tuple) and data:
        sizes.append(len(data))
        data = data[0]
    if shape is not None and isinstance(data, float | int):
        movement.realize(op, tuple(sizes), tuple(map(resized, given_shape(op, shape))))


@rule("full", DEVICE)
def _full(op: str, dev: object, shape: object, value: object, dtype: object = f32) -> Result:
    return _create(op, dev, shape, dtype)
