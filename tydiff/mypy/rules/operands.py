"""Checks of operands that several families share."""

from __future__ import annotations

from ...shape_rules import (
    indexing,
)
from ...shape_rules.dims import as_shape
from ...shapes import Shape
from ..values import Operand, refuse_list, tensor


def together(op: str, x: Operand, *others: object) -> None:
    """Checks that the tensors among the operands have one dtype and one device."""
    for other in others:
        if isinstance(other, Operand):
            x.share_dtype(op, other)
            x.share_device(op, other)


def meets(op: str, x: Operand, other: object) -> None:
    """Checks an operand that may be a tensor or a number."""
    if isinstance(other, Operand):
        together(op, x, other)
    else:
        x.holds(op, other)


def points_into(op: str, indices: Operand, shape: Shape, place: int, what: str = "indices") -> None:
    if indices.has_dtype:
        indexing.points_into(op, indices.dtype, shape, place, what)


def shape_or_none(op: str, what: str, operand: object) -> Shape | None:
    return None if operand is None else tensor(op, what, operand).shape


def given_shape(op: str, shape: object) -> Shape:
    refuse_list("the shape", shape)
    return as_shape(op, shape)
