"""Checks a call of an op or a layer.

A call is rejected only if its rule proves it wrong, or if the declared signatures reject it and the rule can't prove it
right. Those signatures also give the result's dtype, device and tape, and check the options.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from mypy.nodes import Expression, LambdaExpr
from mypy.types import (
    AnyType,
    FunctionLike,
    Instance,
    ProperType,
    TupleType,
    Type,
    TypeVarType,
    get_proper_type,
)

from ..errors import DeviceError, DtypeError, ShapeError, TapeError
from .dims import SIZE, Reader, Writer, is_a
from .history import History
from .results import Result, deliver, merge
from .site import Outcome
from .symbols import Undecided
from .tensors import (
    TENSOR,
    UNKNOWN,
    as_base,
    as_declared,
    as_tensor,
    forgotten,
    instances,
    is_spoiled,
    mentions,
    rewrite,
    spoiled,
    with_shape,
)
from .values import Arguments

#: Takes the receiver, if there is one, and the arguments, as `Arguments` reads them.
Rule: TypeAlias = Callable[..., Result]

MISTAKES = (ShapeError, DtypeError, DeviceError, TapeError, IndexError)


class Mistake(Exception):
    """A call is wrong, and this is why."""


class Call:
    """A call's operands, and what the declared signatures make of them."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.site = site = history.site
        self.owner, self.sources = site.operands()
        self.receiver = site.receiver and history.current(self.owner, site.receiver)
        self.inferred = [Outcome(UNKNOWN, []) if isinstance(arg, LambdaExpr) else site.infer(arg) for arg in site.args]
        self.types = [history.current(source, arg.type) for source, arg in zip(self.sources, self.inferred)]

    @property
    def operands(self) -> list[ProperType]:
        return [self.receiver, *self.types] if self.receiver else self.types

    def report_operands(self) -> None:
        """Passes on the mistakes inside the operands, since mypy won't look at them again."""
        for arg in self.inferred:
            if not self.site.is_binary and mentions(arg.type, TENSOR):
                self.site.report(arg.errors)

    def declared(self, change: Callable[[Type], Type] = get_proper_type, in_context: bool = True) -> Outcome:
        """The outcome if the tensors, and the layer, have their types as inferred and then changed."""
        args: list[Expression | Type] = [
            change(type_) if mentions(type_, TENSOR) else arg for arg, type_ in zip(self.site.args, self.types)
        ]
        return self.site.declared(self.receiver and change(self.receiver), args, in_context)

    def attempts(self, change: Callable[[Type], Type] = get_proper_type) -> Iterator[Outcome]:
        """The ways in which the declared signatures may accept the call, the likeliest first."""
        yield self.declared(change)
        if any(mentions(type_, SIZE) for type_ in self.operands):
            yield self.declared(as_declared)
        if not any(arg.errors for arg in self.inferred if mentions(arg.type, TENSOR)):
            # An operand's type can depend on what is expected of it, as that of `dev.zeros((2, 3))` does.
            yield self.site.declared(self.site.receiver, self.site.args)
        if self.site.expected is not None:
            yield self.declared(as_declared, in_context=False)

    def spoiled_result(self) -> ProperType:
        """A type for the result of a mistake that causes no further error."""
        with self.site.checker.msg.filter_errors():
            callee = get_proper_type(self.site.callee(self.site.receiver))
        declared = callee.items[0].ret_type if isinstance(callee, FunctionLike) else UNKNOWN
        return _without_variables(declared)


def _without_variables(type_: Type) -> ProperType:
    type_ = get_proper_type(spoiled(type_))
    if isinstance(type_, TupleType):
        return type_.copy_modified(items=list(map(_without_variables, type_.items)))
    if isinstance(type_, Instance):
        return type_.copy_modified(args=list(map(_without_variables, type_.args)))
    return UNKNOWN if isinstance(type_, TypeVarType) else type_


class OpCall(Call):
    def __init__(self, history: History, rule: Rule) -> None:
        super().__init__(history)
        self.rule = rule

    def check(self) -> ProperType | None:
        """The result's type, or None to leave the call to mypy."""
        site = self.site
        if site.is_binary and not _is_operand(self.types[0]):
            return None
        site.retract_invalid_self()
        self.report_operands()
        if any(map(is_spoiled, self.operands)):
            return self._after_mistake()
        try:
            declared, result = self._judge()
        except Mistake as mistake:
            if str(mistake):
                site.fail(re.sub(r"\b(\w+)=\1\b(?![-+*])", r"\1", str(mistake)))
            return self._after_mistake()
        return deliver(self.history, declared, merge(declared, result, Writer(site.instance)))

    def _after_mistake(self) -> ProperType:
        if self.site.name in ("item", "tolist", "numpy"):
            fallback = self.site.instance("builtins.float") if self.site.name == "item" else UNKNOWN
            return self.site.expected if isinstance(self.site.expected, Instance) else fallback
        return self.spoiled_result()

    def _judge(self) -> tuple[ProperType, Result]:
        try:
            result, change = self._ruled(), get_proper_type
        except Undecided:
            result, change = None, forgotten
        failures = []
        for outcome in self.attempts(change):
            if not outcome.errors:
                return outcome.type, result
            failures.append(outcome)
        try:
            self._run(Reader(strict=True, spread=1))
        except MISTAKES as error:
            raise Mistake(_with_hint(str(error))) from None
        except Undecided as undecided:
            if str(undecided):
                raise Mistake(f"{self.site.name.strip('_')}: {undecided}") from None
        if result is not None and not (outcome := self.declared(_without_shapes, in_context=False)).errors:
            return outcome.type, result
        tapes = {tape.name for tape in self._tapes() if isinstance(tape, TypeVarType)}
        if len(tapes) > 1:
            raise Mistake(
                f"{self.site.name.strip('_')}: the tapes {' and '.join(sorted(tapes))} may differ, so the result's "
                "has no type; give both operands one tape variable, or detach() one"
            )
        self.site.report([error for error in failures[-1].errors if error.severity == "error"][:1])
        raise Mistake

    def _tapes(self) -> list[ProperType]:
        tensors = [as_tensor(instance) for type_ in self.operands for instance in instances(type_)]
        return [get_proper_type(tensor.args[3]) for tensor in tensors if tensor]

    def _ruled(self) -> Result:
        """What the rule gives, however many axes a `*Ts` has. Raises `Mistake` only if the call can't be right."""
        reader = Reader()
        try:
            result = self._run(reader)
        except MISTAKES as error:
            readers = [Reader(spread=spread, varied=self.history.module.varied) for spread in (1, 0, 2, 3, 4, 5)]
            messages = list(map(self._message, readers if reader.met_variadic else readers[:1]))
            if all(messages):
                raise Mistake(messages[0] if reader.met_variadic else str(error)) from None
            if reader.met_variadic:
                raise Undecided from None
            return self._run(readers[0])
        if reader.met_variadic and result is not None:
            try:
                written = [self._written(each) for each in (result, self._run(Reader(spread=5)))]
            except MISTAKES:
                raise Undecided from None
            if written[0] != written[1]:
                raise Undecided
        return result

    def _written(self, result: Result) -> object:
        writer = Writer(self.site.instance)
        parts = result if isinstance(result, list) else [result]
        return [writer.shape(part if isinstance(part, tuple) else part.shape) for part in parts if part is not None]

    def _message(self, reader: Reader) -> str:
        try:
            self._run(reader)
        except MISTAKES as error:
            return str(error)
        return ""

    def _run(self, reader: Reader) -> Result:
        arguments = Arguments(self.history, reader)
        values = [arguments.value(source, type_) for source, type_ in zip(self.sources, self.types)]
        positional = [value for value, name in zip(values, self.site.names) if name is None]
        keywords = {name: value for value, name in zip(values, self.site.names) if name is not None}
        if self.receiver:
            positional.insert(0, arguments.value(None, self.receiver))
        try:
            inspect.signature(self.rule).bind(*positional, **keywords)
        except TypeError:
            raise Undecided from None
        return self.rule(*positional, **keywords)


def _is_operand(type_: ProperType) -> bool:
    """Whether an operator's other side is one that tydiff answers for. Anything else may have a reflected method."""
    return (
        isinstance(type_, AnyType)
        or any(as_base(type_, name) for name in (TENSOR, "builtins.int", "builtins.float"))
        or mentions(type_, "tydiff.nn.module.Module")
        or (not isinstance(type_, Instance) and not mentions(type_, "builtins.object"))
    )


def _without_shapes(type_: Type) -> Type:
    return rewrite(type_, lambda instance: with_shape(tensor, UNKNOWN) if (tensor := as_tensor(instance)) else None)


def _with_hint(message: str) -> str:
    """A bare `int` matches any dim of its size at run time, so the run time's way out would be beside the point."""
    if re.search(r"[( ]int[,)]", message) and " differ" in message and "dtypes" not in message:
        problem = re.split(r";|, and ", message)[0]
        return f"{problem}; a checker can't tell that `int` has the right size, so name it with realize(shape)"
    return message
