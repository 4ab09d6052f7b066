"""The ordering ops that give indices or change a dim."""

from __future__ import annotations

from ...shape_rules import (
    ordering,
)
from ...shape_rules.dims import as_dim, axis_of, product, replaced
from ..results import Indices, Result
from ..symbols import resized
from ..values import Operand
from .table import rule


@rule("argsort sort_with_indices")
def _argsort(op: str, x: Operand, axis: object = -1, **_: object) -> Result:
    order = Indices(x.shape, x.shape[axis_of(op, x.shape, x.axis(axis))])
    return order if op == "argsort" else [x.shape, order]


@rule("topk topk_mask")
def _topk(op: str, x: Operand, k: object, axis: object = -1, **_: object) -> Result:
    place, shape = ordering.topk(op, x.shape, resized(k), x.axis(axis))
    shape = replaced(shape, place, as_dim(op, "k", k))
    return [shape, Indices(shape, x.shape[place])] if op == "topk" else x.shape


@rule("partial_sort")
def _partial_sort(op: str, x: Operand, k: object, axis: object = -1, **_: object) -> Result:
    return ordering.partial_sort(x.shape, resized(k), x.axis(axis))[1]


@rule("unique unique_all")
def _unique(op: str, x: Operand, kinds: object, axis: object = None, **_: object) -> Result:
    found = x.reader.made[ordering.counted_by(op, kinds)]
    whole = (product(x.shape),) if axis is None else x.shape
    place = 0 if axis is None else axis_of(op, whole, x.axis(axis))
    values, each = replaced(whole, place, found), x.shape if axis is None else (whole[place],)
    return values if op == "unique" else [values, Indices((found,), whole[place]), Indices(each, found), (found,)]
