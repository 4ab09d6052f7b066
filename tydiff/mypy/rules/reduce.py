"""Reductions, and the ops along an axis that keep the shape."""

from __future__ import annotations

import contextlib

from ...dtypes import FLOATS, NUMBERS, boolean
from ...shape_rules import (
    reduce,
)
from ...shape_rules.dims import axis_of
from ...shape_rules.kinds import BOOLEANS, Kind
from ..results import Indices, Result
from ..symbols import Undecided
from ..tensors import TENSOR
from ..values import Operand
from .table import rule


@rule("sum prod", TENSOR, NUMBERS)
@rule("mean logsumexp var std", TENSOR, FLOATS)
@rule("any all", TENSOR, BOOLEANS)
def _reduction(op: str, kind: Kind, x: Operand, axis: object = None, **_: object) -> Result:
    x.require(op, BOOLEANS if op == "sum" and x.dtype is boolean else kind)
    return () if axis is None else reduce.reduction(op, x.shape, x.axis(axis))[1]


@rule("max min")
def _extreme(op: str, x: Operand, axis: object = None) -> Result:
    return reduce.extreme(op, x.shape, x.axis(axis))[1]


@rule("argmax argmin")
def _best(op: str, x: Operand, axis: object = -1) -> Result:
    place = axis_of(op, x.shape, x.axis(axis))
    return Indices(reduce.extreme(op, x.shape, place)[1], x.shape[place])


@rule("sample_categorical")
def _sample(op: str, x: Operand) -> Result:
    x.require(op, FLOATS)
    return _best(op, x)


@rule("softmax log_softmax standardize", TENSOR, FLOATS)
@rule("cumsum", TENSOR, NUMBERS)
@rule("flip sort", TENSOR, None)
def _along(op: str, kind: Kind | None, x: Operand, axis: object = -1, *_: object, **__: object) -> None:
    if kind:
        x.require(op, kind)
    # The result has the operand's type whichever axis this is.
    with contextlib.suppress(Undecided):
        axis_of(op, x.shape, x.axis(axis))


@rule("roll")
def _roll(op: str, x: Operand, shift: object, axis: object = -1) -> None:
    _along(op, None, x, axis)


@rule("sort_slices")
def _sort_slices(op: str, x: Operand, axis: object = 0, **_: object) -> None:
    _along(op, None, x, axis)
