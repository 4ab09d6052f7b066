"""Reading a tensor, converting it, and its tape."""

from __future__ import annotations

from ...dtypes import FLOATS, INTEGERS, plain
from ...shape_rules import (
    refusals,
)
from ...shape_rules.dims import as_dim
from ..symbols import Undecided
from ..values import Operand, tensor
from .table import DEVICE, rule


@rule("as_index")
def _as_index(op: str, x: Operand, n: object) -> None:
    as_dim(op, "n", n)
    x.require(op, INTEGERS)


@rule("astype")
def _astype(op: str, x: Operand, dtype: object) -> None:
    plain(op, dtype)


@rule("to")
def _to(op: str, x: Operand, dev: object) -> None:
    if isinstance(dev, str | type | Operand):
        raise Undecided("takes a device, such as Cpu() or Cuda(); for a dtype use astype")


@rule("traced_like")
def _traced_like(op: str, x: Operand, other: object) -> None:
    x.share_device(op, tensor(op, "other", other))


@rule("item")
def _item(op: str, x: Operand) -> None:
    if any(dim != 1 for dim in x.shape):
        raise refusals.several_elements(op, x.shape)


@rule("backward")
def _backward(op: str, x: Operand, keep: object = False) -> None:
    if x.shape:
        raise refusals.loss_with_axes(x.shape)
    if x.has_dtype and not x.is_of(FLOATS):
        raise refusals.loss_not_float(x.dtype)
    if x.untraced_tape:
        raise refusals.loss_untraced(x.untraced_tape)


@rule("numpy tolist detach leaky_trace trace")
@rule("from_dlpack sample_indices arange permutation eye", DEVICE)
@rule("grad value_and_grad vjp jvp hvp", "tydiff.functional")
@rule("batches split", "tydiff.data")
def _as_declared(*_: object, **__: object) -> None:
    """Registered so that a mistake gives one error, and none after it."""
