"""Sorting, top-k and unique."""

from .expand import rows

_ORDER = "*, descending: bool = False, key: Callable[[<S @NoneTape>], <S: E2 @X>] | None = None"
_ZEROS = "*, signed_zeros: bool = False"
_COUNTS = "<Named: i64 @NoneTape>"

METHODS = rows(f"""
sort(self: <S>, axis: AnyAxis = -1, {_ORDER}) -> <S>
argsort(self: <~N~>, axis: Axis = -1, {_ORDER}) -> <S: Index[N] @NoneTape>
argsort(self: <S>, axis: AnyAxis = -1, {_ORDER}) -> <S: Index[int] @NoneTape>
sort_with_indices(self: <~N~>, axis: Axis = -1, {_ORDER}) -> tuple[<S>, <S: Index[N] @NoneTape>]
sort_with_indices(self: <S>, axis: AnyAxis = -1, {_ORDER}) -> tuple[<S>, <S: Index[int] @NoneTape>]
# Never the first match. Where a dim is Any, mypy finds that several match, and takes these rather than erase the type.
argsort(self: <S>, axis: AnyAxis = -1, {_ORDER}) -> <S: Index[Any] @NoneTape>
sort_with_indices(self: <S>, axis: AnyAxis = -1, {_ORDER}) -> tuple[<S>, <S: Index[Any] @NoneTape>]
topk(self: <~N~>, k: K, axis: Axis = -1, *, largest: bool = True) -> tuple[<~K~>, <~K~: Index[N] @NoneTape>]
topk_mask(self: <S>, k: int, axis: AnyAxis = -1, *, largest: bool = True) -> <S: boolean @NoneTape>
partial_sort(self: <~N~>, k: int, axis: Axis = -1, {_ORDER}) -> <~~>
partial_sort(self: <~N~>, k: range, axis: Axis = -1, {_ORDER}) -> <~int~>
sort_slices(self: <S>, axis: AnyAxis = 0, *, descending: bool = False,
    key: Callable[[<S @NoneTape>], <N: E2 @X>] | None = None) -> <S>

unique(self: <S>, kinds: type[Named], axis: None = None, {_ZEROS}) -> <Named>
unique(self: <~N~>, kinds: type[Named], axis: Axis, {_ZEROS}) -> <~Named~>
unique_all(self: <N>, kinds: type[Named], axis: None = None, {_ZEROS})
    -> tuple[<Named>, <Named: Index[N] @NoneTape>, <S: Index[Named] @NoneTape>, {_COUNTS}]
unique_all(self: <S>, kinds: type[Named], axis: None = None, {_ZEROS})
    -> tuple[<Named>, <Named: Index[int] @NoneTape>, <S: Index[Named] @NoneTape>, {_COUNTS}]
unique_all(self: <~N~>, kinds: type[Named], axis: Axis, {_ZEROS})
    -> tuple[<~Named~>, <Named: Index[N] @NoneTape>, <N: Index[Named] @NoneTape>, {_COUNTS}]
""")
