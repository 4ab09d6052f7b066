"""`*` and `+` on dims."""

from __future__ import annotations

from mypy.checker import TypeChecker
from mypy.plugin import MethodContext
from mypy.types import LiteralType, Type, get_proper_type

from .dims import ADD, MUL, SIZE, is_a, literal
from .results import is_same_formula
from .site import instance

OPERATORS = {"__mul__": MUL, "__rmul__": MUL, "__add__": ADD, "__radd__": ADD}


def combine(name: str, ctx: MethodContext) -> Type:
    """Keeps the 3 of `3 * d`, which mypy widens to `int`, and makes `h * d` a `Mul[D, H]` where one is wanted."""
    checker, result = ctx.api, get_proper_type(ctx.default_return_type)
    operands = [type_ for types in ctx.arg_types for type_ in types]
    if not isinstance(checker, TypeChecker) or len(operands) != 1 or SIZE.rpartition(".")[0] not in checker.modules:
        return result
    expected = get_proper_type(checker.type_context[-1])
    if is_a(expected, MUL, ADD) and is_same_formula(instance(checker, OPERATORS[name], ctx.type, *operands), expected):
        return expected
    number = literal(operands[0]) if name.startswith("__r") else None
    if type(number) is int and is_a(result, MUL, ADD) and is_a(get_proper_type(result.args[0]), "builtins.int"):
        # As a `Size`, it still passes for the `int` that it is without the plugin.
        size = instance(checker, SIZE, LiteralType(number, instance(checker, "builtins.int")))
        return result.copy_modified(args=[size, result.args[1]])
    return result
