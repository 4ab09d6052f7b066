"""Each op's checks, in the order in which the run time makes them, on what `values.py` reads from a call."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

from ..dtypes import BITS, FLOATS, INTEGERS, NUMBERS, Index, boolean, f32, i64, plain
from ..shape_rules import elementwise, indexing, losses, movement, ordering, products, reduce, refusals
from ..shape_rules.dims import as_dim, as_shape, axis_of, product, replaced
from ..shape_rules.kinds import BOOLEANS, Kind, require
from ..shapes import Shape
from .calls import Rule
from .results import Indices, Result
from .symbols import Undecided, is_known, resized, strictly
from .tensors import TENSOR
from .values import Operand, tensor

_Rule = TypeVar("_Rule", bound=Rule)

#: By the full name of a function, or of the class that defines a method and the method.
RULES: dict[str, Rule] = {}

FUNCTIONS, DEVICE, LOSSES = "tydiff.tensor", "tydiff.creation.Device", "tydiff.losses"


def rule(names: str, owner: str = TENSOR, *extras: object) -> Callable[[_Rule], _Rule]:
    """Registers a rule, which takes the op's name and `extras` before the call's own arguments."""

    def register(function: _Rule) -> _Rule:
        for name in names.split():
            RULES[f"{owner}.{name}"] = functools.partial(function, _OP_NAMES.get(name) or name.strip("_"), *extras)
        return function

    return register


_OPERATORS = ("add", "sub", "mul", "floordiv", "mod", "pow", "and", "or", "xor")
_OP_NAMES = {f"__r{op}__": op for op in _OPERATORS} | {"__truediv__": "div", "__rtruediv__": "div"}


def together(op: str, x: Operand, *others: object) -> None:
    """Checks that the tensors among the operands have one dtype and one device."""
    for other in others:
        if isinstance(other, Operand):
            x.share_dtype(op, other)
            x.share_device(op, other)


def shape_or_none(operand: object) -> Shape | None:
    return None if operand is None else tensor(operand).shape


@rule("__neg__ __pos__ __abs__ abs square sign relu", TENSOR, NUMBERS)
@rule("exp log log1p expm1 sqrt rsqrt reciprocal sin cos tanh erf sigmoid silu softplus floor", TENSOR, FLOATS)
@rule("isnan isfinite leaky_relu gelu nans_to", TENSOR, FLOATS)
@rule("__invert__", TENSOR, BITS)
def _unary(op: str, kind: Kind, x: Operand, *_: object, **__: object) -> None:
    x.require(op, kind)


@rule("clamp")
def _clamp(op: str, x: Operand, low: object = None, high: object = None) -> None:
    x.require(op, NUMBERS)
    x.holds(op, low)
    x.holds(op, high)


def _broadcast(op: str, a: Shape, b: Shape) -> Shape:
    """A computed 1 may be a `Dim` of size 1. But `(N, 1) - (N,)` would need that of `N`, and is a common mistake."""
    if b and (a[:-1], a[-1:]) == (b, (1,)):
        b = tuple(map(strictly, b))
    elif a and (b[:-1], b[-1:]) == (a, (1,)):
        a = tuple(map(strictly, a))
    return elementwise.binary(op, a, b)


@rule("__add__ __radd__ __sub__ __rsub__ __mul__ __rmul__ maximum minimum", TENSOR, NUMBERS)
@rule("__truediv__ __rtruediv__ __rpow__", TENSOR, FLOATS)
@rule("__floordiv__ __rfloordiv__ __mod__ __rmod__", TENSOR, INTEGERS)
@rule("__and__ __rand__ __or__ __ror__ __xor__ __rxor__", TENSOR, BITS)
def _binary(op: str, kind: Kind, x: Operand, other: object) -> Result:
    x.require(op, kind)
    if not isinstance(other, Operand):
        x.holds(op, other)
        return None
    together(op, x, other)
    return _broadcast(op, x.shape, other.shape)


@rule("__pow__")
def _power(op: str, x: Operand, other: object) -> Result:
    if isinstance(other, Operand):
        raise refusals.power_of_tensors()
    return _binary(op, NUMBERS, x, other)


@rule("__eq__ __ne__ __lt__ __le__ __gt__ __ge__")
def _compare(op: str, x: Operand, other: object) -> Result:
    if not isinstance(other, Operand):
        x.holds(op, other, exactly=False)
        return None
    if not any(isinstance(a.dtype, Index) and b.dtype is i64 for a, b in ((x, other), (other, x))):
        x.share_dtype(op, other)
    x.share_device(op, other)
    return _broadcast(op, x.shape, other.shape)


@rule("choose")
def _choose(op: str, cond: Operand, a: object, b: object) -> Result:
    cond.require(op, BOOLEANS)
    sides = [side for side in (a, b) if isinstance(side, Operand)]
    if not sides:
        raise refusals.choice_of_numbers() if cond.strict else Undecided()
    for side in (a, b):
        together(op, sides[0], side)
        sides[0].holds(op, side)
    cond.share_device(op, sides[0])
    return elementwise.choose(cond.shape, *(side.shape if isinstance(side, Operand) else None for side in (a, b)))


@rule("masked_fill")
def _masked_fill(op: str, x: Operand, mask: object, value: object) -> Result:
    tensor(mask).require(op, BOOLEANS)
    x.holds(op, value)
    x.share_device(op, tensor(mask))
    return elementwise.masked_fill(x.shape, tensor(mask).shape)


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


@rule("__matmul__")
def _matmul(op: str, x: Operand, other: object) -> Result:
    x.require(op, NUMBERS)
    together(op, x, other)
    return products.matmul(x.shape, tensor(other).shape)


@rule("linear", TENSOR, products.linear)
@rule("layer_norm", TENSOR, products.layer_norm)
def _affine(op: str, shapes: Rule, x: Operand, weight: object, bias: object = None, eps: object = None) -> Result:
    x.require(op, FLOATS)
    together(op, x, weight, bias)
    return shapes(x.shape, tensor(weight).shape, shape_or_none(bias))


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


def points_into(op: str, indices: Operand, shape: Shape, place: int, what: str = "indices") -> None:
    if indices.has_dtype:
        indexing.points_into(op, indices.dtype, shape, place, what)


def _picked(op: str, x: Operand, given: object, axis: object) -> tuple[Shape, str]:
    """The shape of what the indices pick, and what a message calls the axis."""
    indices = tensor(given)
    x.share_device(op, indices)
    if op.endswith("_nd"):
        if indices.shape and not is_known(indices.shape[-1]):
            raise Undecided
        count, shape = indexing.coordinates(op, x.shape, indices.shape)
        places = tuple(range(count))
    else:
        shapes = indexing.elements if op.endswith("_elements") else indexing.slices
        place, shape = shapes(op, x.shape, indices.shape, x.axis(axis))
        places = (place,)
    for place in places:
        points_into(op, indices, x.shape, place)
    return shape, f"axes {places}" if op.endswith("_nd") else f"axis {places[0]}"


@rule("gather gather_elements gather_nd")
def _gather(op: str, x: Operand, indices: object, axis: object = None) -> Result:
    return _picked(op, x, indices, -op.endswith("_elements") if axis is None else axis)[0]


@rule("scatter scatter_elements scatter_nd")
def _scatter(
    name: str, x: Operand, indices: object, updates: object, axis: object = None, op: Any = "assign"
) -> Result:
    shape, along = _picked(name, x, indices, -name.endswith("_elements") if axis is None else axis)
    if op in ("add", "sub", "mul", "div"):
        x.require(f"{name} with op={op!r}", FLOATS if op == "div" else NUMBERS)
    together(name, x, updates)
    x.holds(name, updates)
    if isinstance(updates, Operand):
        indexing.updates(name, shape, updates.shape, along)
    return x.shape


@rule("select")
def _select(op: str, x: Operand, indices: object) -> Result:
    x.share_device(op, tensor(indices))
    shape = indexing.select(op, x.shape, tensor(indices).shape)
    points_into(op, tensor(indices), x.shape, len(shape))
    return shape


def _target(op: str, ids: Operand) -> int:
    if not ids.has_dtype:
        raise Undecided
    return indexing.target_of(op, ids.dtype)


@rule("segment_sum segment_max", TENSOR, NUMBERS)
@rule("segment_mean segment_softmax", TENSOR, FLOATS)
def _segments(op: str, kind: Kind, x: Operand, ids: object) -> Result:
    x.require(op, kind)
    x.share_device(op, tensor(ids))
    n = _target(op, tensor(ids))
    shape = indexing.segments(op, x.shape, tensor(ids).shape, n)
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


@rule("as_index")
def _as_index(op: str, x: Operand, n: object) -> None:
    as_dim(op, "n", n)
    x.require(op, INTEGERS)


@rule("astype")
def _astype(op: str, x: Operand, dtype: object) -> None:
    plain(op, dtype)


@rule("traced_like")
def _traced_like(op: str, x: Operand, other: object) -> None:
    x.share_device(op, tensor(other))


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


@rule("numpy tolist detach leaky_trace trace to")
@rule("from_dlpack sample_indices arange permutation eye", DEVICE)
@rule("grad value_and_grad vjp jvp hvp", "tydiff.functional")
@rule("batches split", "tydiff.data")
def _as_declared(*_: object, **__: object) -> None:
    """Registered so that a mistake gives one error, and none after it."""


@rule("zeros_like ones_like")
def _like(op: str, x: Operand, shape: object = None) -> None:
    if shape is not None:
        as_shape(op, shape)


@rule("zeros ones sample_normal sample_uniform", DEVICE)
def _create(op: str, dev: object, shape: object, dtype: object = f32) -> Result:
    kind = plain(op, dtype)
    if op.startswith("sample"):
        require(op, kind, FLOATS)
    return as_shape(op, shape)


@rule("tensor", DEVICE)
def _from_data(op: str, dev: object, data: object, shape: object = None, dtype: object = f32) -> None:
    plain(op, dtype)
    sizes = []
    while isinstance(data, tuple) and data:
        sizes.append(len(data))
        data = data[0]
    if shape is not None and isinstance(data, float | int):
        movement.realize(op, tuple(sizes), tuple(map(resized, as_shape(op, shape))))


@rule("full", DEVICE)
def _full(op: str, dev: object, shape: object, value: object, dtype: object = f32) -> Result:
    return _create(op, dev, shape, dtype)


def _reduced(shape: Shape, reduction: object) -> Result:
    if not isinstance(reduction, str):
        raise Undecided
    return shape if reduction == "none" else ()


@rule("mse rmse mae huber smooth_l1 kl_div binary_cross_entropy soft_cross_entropy", LOSSES)
def _pair_loss(op: str, *given: object, reduction: object = "mean", **named: object) -> Result:
    operands = [*given, *(named[name] for name in sorted(named, key=["target", "probabilities"].__contains__))]
    pair = [operand for operand in operands if isinstance(operand, Operand)]
    if len(pair) != 2:
        raise Undecided
    pair[0].require(op, FLOATS)
    together(op, *pair)
    a, b = (operand.shape for operand in pair)
    return _reduced(losses.soft_cross_entropy(a, b) if op == "soft_cross_entropy" else losses.pair(op, a, b), reduction)


@rule("cross_entropy", LOSSES)
def _cross_entropy(
    op: str, logits: object, labels: object, *, reduction: object = "mean", weight: object = None, **_: object
) -> Result:
    x, ids = tensor(logits), tensor(labels)
    x.require(op, FLOATS)
    together(op, x, weight)
    x.share_device(op, ids)
    shape = losses.cross_entropy(x.shape, ids.shape, shape_or_none(weight))
    points_into(op, ids, x.shape, len(shape), "labels")
    return _reduced(shape, reduction)
