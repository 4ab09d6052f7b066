"""Gather, scatter, and what follows from an `Index[N]`."""

from __future__ import annotations

from typing import get_args

from ...devices import ScatterOp
from ...dtypes import FLOATS, NUMBERS, f32, plain
from ...ops.arguments import option
from ...shape_rules import (
    indexing,
    ordering,
)
from ...shape_rules.kinds import BOOLEANS, Kind
from ...shapes import Shape
from ..results import Result
from ..symbols import Undecided, if_rejected, is_known
from ..tensors import TENSOR
from ..values import Operand, tensor
from .operands import meets, points_into
from .table import rule


def _picked(op: str, x: Operand, given: object, axis: object) -> tuple[Shape, str]:
    """The shape of what the indices pick, and what a message calls the axis. With no axis, the op's default holds."""
    indices = tensor(op, "indices", given)
    x.share_device(op, indices)
    if op.endswith("_nd"):
        if indices.shape and not is_known(indices.shape[-1]):
            raise Undecided
        count, shape = indexing.coordinates(op, x.shape, indices.shape)
        places = tuple(range(count))
    else:
        shapes, default = (indexing.elements, -1) if op.endswith("_elements") else (indexing.slices, 0)
        place, shape = shapes(op, x.shape, indices.shape, default if axis is None else x.axis(axis))
        places = (place,)
    for place in places:
        points_into(op, indices, x.shape, place)
    return shape, f"axes {places}" if op.endswith("_nd") else f"axis {places[0]}"


@rule("gather gather_elements gather_nd")
def _gather(op: str, x: Operand, indices: object, axis: object = None) -> Result:
    return _picked(op, x, indices, axis)[0]


@rule("scatter scatter_elements scatter_nd")
def _scatter(
    name: str, x: Operand, indices: object, updates: object, axis: object = None, op: object = "assign"
) -> Result:
    shape, along = _picked(name, x, indices, axis)
    if isinstance(op, str):
        with if_rejected():
            option(name, "op", op, get_args(ScatterOp))
    if op in ("add", "sub", "mul", "div"):
        x.require(f"{name} with op={op!r}", FLOATS if op == "div" else NUMBERS)
    meets(name, x, updates)
    if isinstance(updates, Operand):
        indexing.updates(name, shape, updates.shape, along)
    return x.shape


@rule("select")
def _select(op: str, x: Operand, indices: object) -> Result:
    indices = tensor(op, "indices", indices)
    x.share_device(op, indices)
    shape = indexing.select(op, x.shape, indices.shape)
    points_into(op, indices, x.shape, len(shape))
    return shape


def _target(op: str, ids: Operand) -> int:
    if not ids.has_dtype:
        raise Undecided
    return indexing.target_of(op, ids.dtype)


@rule("segment_sum segment_max", TENSOR, NUMBERS)
@rule("segment_mean segment_softmax", TENSOR, FLOATS)
def _segments(op: str, kind: Kind, x: Operand, ids: object) -> Result:
    x.require(op, kind)
    ids = tensor(op, "ids", ids)
    x.share_device(op, ids)
    n = _target(op, ids)
    shape = indexing.segments(op, x.shape, ids.shape, n)
    return x.shape if op == "segment_softmax" else shape


@rule("one_hot bincount")
def _counts(op: str, ids: Operand, dtype: object = f32) -> None:
    _target(op, ids)
    plain(op, dtype)


@rule("nonzero")
def _nonzero(op: str, mask: Operand, hits: object) -> None:
    mask.require(op, BOOLEANS)
    ordering.counted_by(op, hits)
    indexing.nonzero(mask.shape)
