"""Ops whose result's shape comes from a pattern string."""

from .expand import rows

METHODS = rows("""
rearrange(self: <S>, pattern: str, /, **dims: int) -> <Any, ...>
""")

FUNCTIONS = rows("""
einsum(pattern: str, a: <Any, ...: Num>, /) -> <Any, ...: Num>
einsum(pattern: str, a: <Any, ...: Num>, b: <Any, ...: Num>, /) -> <Any, ...: Num>
einsum(pattern: str, a: <Any, ...: Num>, b: <Any, ...: Num>, c: <Any, ...: Num>, /) -> <Any, ...: Num>
einsum(pattern: str, /, *tensors: <Any, ...: Num @NoneTape>) -> <Any, ...: Num @NoneTape>
einsum(pattern: str, /, *tensors: <Any, ...: Num @NoneTape> | <Any, ...: Num @OwnedTape>) -> <Any, ...: Num @OwnedTape>
einsum(pattern: str, /, *tensors: <Any, ...: Num @NoneTape> | <Any, ...: Num @U>) -> <Any, ...: Num @U>
""")
