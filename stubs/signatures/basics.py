"""Reading a tensor, converting it, and its tape."""

from .expand import rows

_NUMPY = {
    **{f"f{bits}": f"float{bits}" for bits in (32, 64, 16)},
    **{f"i{bits}": f"int{bits}" for bits in (64, 32, 16, 8)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "boolean": "bool_",
    "Index[N]": "int64",
    "Float": "float16 | np.float32 | np.float64",
    "E": "generic[object]",
}
_PYTHON = {"Float": "float", "boolean": "bool", "Integer": "int", "Index[N]": "int", "E": "float"}
_RANKS = {
    "": "{}",
    "A": "list[{}]",
    "A, B": "list[list[{}]]",
    "A, B, C": "list[list[list[{}]]]",
    "A, B, C, G": "list[list[list[list[{}]]]]",
    "S": "Nested[{}]",
}

METHODS = [
    *(f"numpy(self: <S: {e}>) -> np.ndarray[tuple[int, ...], np.dtype[np.{held}]]" for e, held in _NUMPY.items()),
    *(f"item(self: <S: {e}>) -> {number}" for e, number in _PYTHON.items()),
    *(
        f"tolist(self: <{shape}: {e}>) -> {lists.format(number)}"
        for shape, lists in _RANKS.items()
        for e, number in _PYTHON.items()
    ),
    *rows("""
__len__(self) -> int
__iter__(self: <A, *Ts>) -> Iterator[<*Ts>]
__iter__(self: <int, ...>) -> Iterator[<int, ...>]
__contains__(self, value: object, /) -> bool
__float__(self) -> float
__int__(self) -> int
__index__(self) -> int
__bool__(self) -> bool
__format__(self, spec: str, /) -> str
__hash__(self) -> int
__copy__(self) -> Self
__deepcopy__(self, memo: object) -> Self
__array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray[tuple[int, ...], np.dtype[Any]]
__dlpack__(self, *, stream: int | None = None, max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None, copy: bool | None = None) -> CapsuleType
__dlpack_device__(self) -> tuple[int, int]
__jax_array__(self) -> Any

realize(self: <S>, shape: Sizes) -> <Sizes>
astype(self: <S>, dtype: type[P]) -> <S: P>
to(self, dev: D2) -> Tensor[S, E, D2, T]
as_index(self: <S: Integer>, n: K) -> <S: Index[K]>
zeros_like(self: <S>, shape: None = None) -> <S>
zeros_like(self: <S>, shape: Sizes) -> <Sizes>
ones_like(self: <S>, shape: None = None) -> <S>
ones_like(self: <S>, shape: Sizes) -> <Sizes>
sample_categorical(self: <*Ts, N: Float>) -> <*Ts: Index[N] @NoneTape>
sample_categorical(self: <int, ...: Float>) -> <int, ...: Index[int] @NoneTape>

leaky_trace(self) -> <S @OwnedTape>
trace(self, grads: Gradients) -> <S @OwnedTape>
detach(self) -> <S @NoneTape>
traced_like(self: <S>, other: <S2: E2>) -> <S>
backward(self: <: Float @OwnedTape>, keep: bool = False) -> Gradients
"""),
]
