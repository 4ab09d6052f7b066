"""Checks a tensor with computed dims that is passed to any other function, such as a model's `__call__`."""

from __future__ import annotations

from collections.abc import Iterator

from mypy.argmap import map_actuals_to_formals
from mypy.expandtype import expand_type
from mypy.types import CallableType, Instance, ProperType, Type, TypeVarId, TypeVarType, UnpackType, get_proper_type

from ..shape_rules.dims import differ
from ..shapes import name_of, show
from .calls import Call
from .dims import ADD, MUL, SIZE, Reader, Writer, is_a, is_lenient
from .results import deliver, is_same_formula
from .symbols import is_equal, is_known
from .tensors import TENSOR, as_tensor, dims_of, is_spoiled, mentions, rewrite, spoiled, with_dims


class Crossing(Call):
    def check(self) -> ProperType | None:
        """The result's type, or None to leave the call to mypy."""
        site = self.site
        is_after_mistake = any(map(is_spoiled, self.types))
        is_computed = any(mentions(type_, TENSOR) and mentions(type_, SIZE, MUL, ADD) for type_ in self.types)
        is_rebound = any(as_tensor(now) and now != seen.type for now, seen in zip(self.types, self.inferred))
        if not (is_after_mistake or is_computed or is_rebound):
            return None
        callee = site.quiet_callee()
        pairs = list(self._pairs(callee)) if isinstance(callee, CallableType) else []
        own = {variable.id for variable in callee.variables} if isinstance(callee, CallableType) else set()
        bound = _bind(pairs, own)
        for place, wanted, given in pairs:
            expected = as_tensor(expand_type(wanted, bound)) or wanted
            if self._contradicts(given, expected, own):
                self.report_operands()
                site.fail(self._message(callee, place, given, expected))
                return self.spoiled_result()
            self.types[place] = _adopt(self.types[place], expected)
        outcome = next((outcome for outcome in self.attempts() if not outcome.errors), None)
        if outcome is None:
            return None
        self.report_operands()
        if is_after_mistake:
            return spoiled(outcome.type)
        return deliver(self.history, outcome.type, self._resized(outcome.type, pairs))

    def _pairs(self, callee: CallableType) -> Iterator[tuple[int, Instance, Instance]]:
        """Each tensor that is passed for a tensor of its rank: its place, the parameter's type and its own."""
        site = self.site
        formals = map_actuals_to_formals(
            site.kinds, site.names, callee.arg_kinds, callee.arg_names, self.types.__getitem__
        )
        for formal, places in zip(callee.arg_types, formals):
            for place in places:
                wanted, given = as_tensor(formal), as_tensor(self.types[place])
                if wanted and given and _aligned(given, wanted):
                    yield place, wanted, given

    def _contradicts(self, given: Instance, wanted: Instance, own: set[TypeVarId]) -> bool:
        """To the callee, a `Dim` is any size. So only a wrong number or a wrong name can fail."""
        for ours, theirs in _aligned(given, wanted):
            is_free = isinstance(variable := get_proper_type(theirs), TypeVarType) and variable.id in own
            if not is_free and any(is_a(get_proper_type(dim), SIZE) for dim in (ours, theirs)):
                reader = Reader()
                a, b = reader.dim(ours), reader.dim(theirs)
                if differ(a, b) and (is_known(b) or (name_of(a) and name_of(b))):
                    return True
        return False

    def _message(self, callee: ProperType, place: int, given: Instance, wanted: Instance) -> str:
        assert isinstance(callee, CallableType)
        name = (callee.name or "the function").removeprefix("__call__ of ")
        got, expected = (show(Reader(spread=1).shape(tensor.args[0]) or ()) for tensor in (given, wanted))
        return f"{name}: argument {place + 1} has shape {got}, but the parameter is {expected}; make them agree"

    def _resized(self, result: ProperType, pairs: list[tuple[int, Instance, Instance]]) -> ProperType:
        """A `Dim` that took a computed size inside the callee needn't have the size that it has out here."""
        reader = Reader()
        moved = {
            get_proper_type(theirs)
            for _, wanted, given in pairs
            for ours, theirs in _aligned(given, wanted)
            if is_a(get_proper_type(ours), SIZE) and isinstance(get_proper_type(theirs), Instance)
            if name_of(dim := reader.dim(theirs)) and not is_known(dim) and not is_equal(reader.dim(ours), dim)
        }
        unknown = Writer(self.site.instance).unknown
        return rewrite(
            result, lambda t: rewrite(t, lambda d: unknown if d in moved else None) if is_a(t, TENSOR) else None
        )


def _aligned(given: Instance, wanted: Instance) -> list[tuple[Type, Type]]:
    """The dims that stand for each other. After a `*Ts` they count from the end."""
    ours, theirs = dims_of(given), dims_of(wanted)
    if ours is None or theirs is None:
        return []
    gaps = [len(dims) - 1 - place for dims in (ours, theirs) for place, dim in enumerate(dims) if _is_gap(dim)]
    if not gaps:
        return list(zip(ours, theirs)) if len(ours) == len(theirs) else []
    return list(zip(ours[::-1], theirs[::-1]))[: min(gaps)]


def _is_gap(dim: Type) -> bool:
    return isinstance(dim, UnpackType)


def _bind(pairs: list[tuple[int, Instance, Instance]], own: set[TypeVarId]) -> dict[TypeVarId, Type]:
    """What the callee's type variables stand for, preferring a dim that wasn't computed."""
    bound: dict[TypeVarId, Type] = {}
    for _, wanted, given in pairs:
        for ours, theirs in _aligned(given, wanted):
            variable = get_proper_type(theirs)
            if not isinstance(variable, TypeVarType) or variable.id not in own:
                continue
            if variable.id not in bound or (is_lenient(bound[variable.id]) and not is_lenient(ours)):
                bound[variable.id] = ours
    return bound


def _adopt(given: ProperType, wanted: Instance) -> ProperType:
    """Takes the parameter's way of writing a formula."""
    if not is_a(given, TENSOR) or (dims := dims_of(given)) is None:
        return given
    equal = {ours: theirs for ours, theirs in _aligned(given, wanted) if is_same_formula(ours, theirs)}
    return with_dims(given, [equal.get(dim, dim) for dim in dims])
