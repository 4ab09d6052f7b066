"""Matrix products."""

from .expand import UNUSABLE, each, rows

METHODS = rows("""
__matmul__(self: <*Ts, In: Number>, other: <In, Out>, /) -> <*Ts, Out>
__matmul__(self: <*Ts, A, In: Number>, other: <*Ts, In, Out>, /) -> <*Ts, A, Out>
__matmul__(self: <*Ts, In: Number>, other: <In>, /) -> <*Ts>
__matmul__(self: <int, ...: Number>, other: <S2>, /) -> <S>
linear(self: <*Ts, In: Float>, weight: <Out, In>, bias: <Out> | None = None) -> <*Ts, Out>
linear(self: <int, ...: Float>, weight: <S2>, bias: <S3> | None = None) -> <S>
""") + each("__matmul__", UNUSABLE)
