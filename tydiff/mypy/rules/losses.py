"""The functions of `tydiff.losses`."""

from __future__ import annotations

from ...dtypes import FLOATS
from ...ops.arguments import option
from ...ops.losses import REDUCTIONS
from ...shape_rules import (
    losses,
)
from ...shapes import Shape
from ..results import Result
from ..symbols import Undecided, if_rejected
from ..values import tensor
from .operands import points_into, shape_or_none, together
from .table import LOSSES, rule

#: What the losses call their two tensors, with those that come first in front.
_PAIR_NAMES = ("prediction", "log_probabilities", "logits", "target", "probabilities")


def _reduced(op: str, shape: Shape, reduction: object) -> Result:
    if not isinstance(reduction, str):
        raise Undecided
    with if_rejected():
        option(op, "reduction", reduction, (*REDUCTIONS, "batchmean") if op == "kl_div" else REDUCTIONS)
    return shape if reduction == "none" else ()


@rule("mse rmse mae huber smooth_l1 kl_div binary_cross_entropy soft_cross_entropy", LOSSES)
def _pair_loss(op: str, *given: object, reduction: object = "mean", **named: object) -> Result:
    pair = [*given, *(named[name] for name in _PAIR_NAMES if name in named)]
    if len(pair) != 2:
        raise Undecided
    is_soft = op == "soft_cross_entropy"
    a = tensor(op, "logits" if is_soft else "the prediction", pair[0])
    b = tensor(op, "probabilities" if is_soft else "the target", pair[1])
    a.require(op, FLOATS)
    together(op, a, b)
    shape = losses.soft_cross_entropy(a.shape, b.shape) if is_soft else losses.pair(op, a.shape, b.shape)
    return _reduced(op, shape, reduction)


@rule("cross_entropy", LOSSES)
def _cross_entropy(
    op: str, logits: object, labels: object, *, reduction: object = "mean", weight: object = None, **_: object
) -> Result:
    x, ids = tensor(op, "logits", logits), tensor(op, "labels", labels)
    x.require(op, FLOATS)
    together(op, x, weight)
    x.share_device(op, ids)
    shape = losses.cross_entropy(x.shape, ids.shape, shape_or_none(op, "weight", weight))
    points_into(op, ids, x.shape, len(shape), "labels")
    return _reduced(op, shape, reduction)
