"""The methods of `Device`, which make tensors."""

from .expand import rows

_LISTS = {
    "Scalar": "tuple[()]",
    "Sequence[Scalar]": "tuple[int]",
    "Sequence[Sequence[Scalar]]": "tuple[int, int]",
    "Sequence[Sequence[Sequence[Scalar]]]": "tuple[int, int, int]",
    "Sequence[Sequence[Sequence[Sequence[Scalar]]]]": "tuple[int, int, int, int]",
    "ArrayLike": "tuple[int, ...]",
}

_SHAPED = rows("""
tensor(self, data: Data, shape: SHAPE, dtype: type[P] = f32) -> Tensor[S2, P, Self, NoneTape]
zeros(self, shape: SHAPE, dtype: type[P] = f32) -> Tensor[S2, P, Self, NoneTape]
ones(self, shape: SHAPE, dtype: type[P] = f32) -> Tensor[S2, P, Self, NoneTape]
full(self, shape: SHAPE, value: Scalar, dtype: type[P] = f32) -> Tensor[S2, P, Self, NoneTape]
sample_normal(self, shape: SHAPE, dtype: type[F] = f32) -> Tensor[S2, F, Self, NoneTape]
sample_uniform(self, shape: SHAPE, dtype: type[F] = f32) -> Tensor[S2, F, Self, NoneTape]
sample_indices(self, shape: SHAPE, n: K) -> Tensor[S2, Index[K], Self, NoneTape]
from_dlpack(self, obj: HasDlpack, shape: SHAPE, dtype: type[P] = f32) -> Tensor[S2, P, Self, NoneTape]
""")

METHODS = [
    *(
        f"tensor(self, data: {data}, shape: None = None, dtype: type[P] = f32) -> Tensor[{shape}, P, Self, NoneTape]"
        for data, shape in _LISTS.items()
    ),
    *(row.replace("SHAPE", "S2").replace("S2", "tuple[()]") for row in _SHAPED),
    *(row.replace("SHAPE", "S2 | KeepLiterals") for row in _SHAPED),
    *rows("""
arange(self, n: K) -> Tensor[tuple[K], Index[K], Self, NoneTape]
permutation(self, n: K) -> Tensor[tuple[K], Index[K], Self, NoneTape]
eye(self, n: K, dtype: type[P] = f32) -> Tensor[tuple[K, K], P, Self, NoneTape]
synchronize(self) -> None
__eq__(self, other: object, /) -> bool
__hash__(self) -> int
"""),
]
