"""Unary and binary ops, comparisons and `choose`."""

from .expand import UNUSABLE, each, rows

#: The shapes of two operands and their result: equal, or one a trailing part of the other.
_BROADCASTS = [
    ("S", "S", "S"),
    ("S", "", "S"),
    *((f"*Ts, {part}", part, "S") for part in ("A", "A, B", "A, B, C")),
    ("", "S2", "S2"),
    *((part, f"*Ts, {part}", f"*Ts, {part}") for part in ("A", "A, B", "A, B, C")),
]


def _binary(names: str, dtype: str, other: str = "E", result: str = "E") -> list[str]:
    only = ", /" if names.startswith("__") else ""
    table = (f"OP(self: <{a}: {dtype}>, other: <{b}: {other}>{only}) -> <{c}: {result}>" for a, b, c in _BROADCASTS)
    return each(names, "\n".join(table))


def _erased_scalars(names: str) -> list[str]:
    """A penalty from `Module.parameters()` has an erased dtype and device, and takes those of the loss it meets."""
    tapes = [("T", "NoneTape", "T"), ("T", "T", "T"), ("NoneTape", "U", "U")]
    tapes += [("OwnedTape", "U", "OwnedTape"), ("T", "OwnedTape", "OwnedTape")]
    erased = "Tensor[tuple[()], Float, Device, {}]".format
    table = [f"OP(self: <: Float @{a}>, other: {erased(b)}, /) -> <@{c}>" for a, b, c in tapes]
    table += [
        f"OP(self: {erased(a)}, other: Tensor[tuple[()], F, D2, {b}], /) -> Tensor[tuple[()], F, D2, {c}]"
        for a, b, c in tapes
    ]
    return each(names, "\n".join(table))


#: The same for an optimizer's own state, such as `dev.zeros(p.shape)`, beside a parameter or its gradient.
_ERASED_STATE = """
OP(self: <int, ...: Float @NoneTape>, other: Tensor[tuple[int, ...], Float, Device, NoneTape], /) -> <S @NoneTape>
OP(self: Tensor[tuple[int, ...], Float, Device, NoneTape], other: Tensor[tuple[int, ...], F, D2, NoneTape], /)
    -> Tensor[tuple[int, ...], F, D2, NoneTape]
"""

_COMPARISONS = "__eq__ __ne__ __lt__ __le__ __gt__ __ge__"
_OPERATORS = " ".join(
    f"__{op}__ __r{op}__" for op in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"]
)
_MASK = "boolean @NoneTape"

METHODS = [
    *each("__neg__ __pos__ __abs__ abs square sign relu", "OP(self: <S: Number>) -> <S>"),
    *each("exp log log1p expm1 sqrt rsqrt reciprocal sin cos tanh erf", "OP(self: <S: Float>) -> <S>"),
    *each("sigmoid silu softplus floor", "OP(self: <S: Float>) -> <S>"),
    *each("isnan isfinite", "OP(self: <S: Float>) -> <S: boolean @NoneTape>"),
    *rows("""
leaky_relu(self: <S: Float>, negative_slope: Real = 0.01) -> <S>
gelu(self: <S: Float>, approximate: Literal["none", "tanh"] = "none") -> <S>
clamp(self: <S: Float>, low: Real | None = None, high: Real | None = None) -> <S>
clamp(self: <S: Number>, low: Int | None = None, high: Int | None = None) -> <S>
nans_to(self: <S: Float>, value: Real) -> <S>
__invert__(self: <S: Bits>) -> <S>
"""),
    # With a number.
    *each(
        "__add__ __radd__ __sub__ __rsub__ __mul__ __rmul__ __pow__",
        "OP(self: <S: Float>, other: Real, /) -> <S>\nOP(self: <S: Number>, other: Int, /) -> <S>",
    ),
    *each("maximum minimum", "OP(self: <S: Float>, other: Real) -> <S>\nOP(self: <S: Number>, other: Int) -> <S>"),
    *each("__truediv__ __rtruediv__ __rpow__", "OP(self: <S: Float>, other: Real, /) -> <S>"),
    *each("__floordiv__ __rfloordiv__ __mod__ __rmod__", "OP(self: <S: Integer>, other: Int, /) -> <S>"),
    *each("__and__ __rand__ __or__ __ror__ __xor__ __rxor__", "OP(self: <S: Bits>, other: Int, /) -> <S>"),
    *each(_COMPARISONS, f"OP(self: <S: Float>, other: Real, /) -> <S: {_MASK}>"),
    *each(_COMPARISONS, f"OP(self: <S>, other: Int, /) -> <S: {_MASK}>"),
    # With a tensor.
    *_binary("__add__ __sub__ __mul__", "Number"),
    *_binary("maximum minimum", "Number"),
    *_binary("__truediv__", "Float"),
    *_binary("__floordiv__ __mod__", "Integer"),
    *_binary("__and__ __or__ __xor__", "Bits"),
    *_binary(_COMPARISONS, "E", "E", _MASK),
    *_binary(_COMPARISONS, "Index[N]", "i64", _MASK),
    *_binary(_COMPARISONS, "i64", "Index[N]", _MASK),
    *_erased_scalars("__add__ __sub__"),
    *each("__add__ __sub__ __mul__ __truediv__", _ERASED_STATE),
    *each(_OPERATORS, UNUSABLE),
    *rows("""
choose(self: <S: boolean>, a: <S: E2>, b: <S: E2>) -> <S: E2>
choose(self: <S: boolean>, a: <S: F>, b: Real) -> <S: F>
choose(self: <S: boolean>, a: Real, b: <S: F>) -> <S: F>
choose(self: <S: boolean>, a: <S: P>, b: Int) -> <S: P>
choose(self: <S: boolean>, a: Int, b: <S: P>) -> <S: P>
"""),
    *(
        f"masked_fill(self: <{shape}: {kind}>, mask: <{mask}: boolean>, value: {number}) -> <S>"
        for kind, number in [("Float", "Real"), ("Number", "Int"), ("boolean", "bool")]
        for shape, mask, result in _BROADCASTS
        if result == "S"
    ),
]
