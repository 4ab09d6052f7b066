"""Ops that move elements without changing them."""

import itertools
from collections.abc import Iterator, Sequence

from .expand import DIMS, axis_of, each, listed, rows


def _permutes() -> Iterator[str]:
    for rank in range(1, 5):
        for order in itertools.permutations(range(rank)):
            axes = listed(f"axis{place}: {axis_of(rank, axis)}" for place, axis in enumerate(order))
            yield f"permute(self: <{listed(DIMS[:rank])}>, {axes}, /) -> <{listed(DIMS[axis] for axis in order)}>"
    for rank in (5, 6):
        axes = listed(f"axis{place}: AnyAxis" for place in range(rank))
        yield f"permute(self: <{listed(DIMS[:rank])}>, {axes}, /) -> <{listed(['Any'] * rank)}>"
    for shape in ("", *(listed(["int"] * rank) for rank in range(1, 7)), "int, ..."):
        yield f"permute(self: <{shape}>, *axes: AnyAxis) -> <S>"


def _transposes() -> Iterator[str]:
    yield "transpose(self: <*Ts, A, B>, a: Literal[-2] = -2, b: Literal[-1] = -1) -> <*Ts, B, A>"
    for rank in range(2, 6):
        for a, b in itertools.permutations(range(rank), 2):
            swapped = listed(DIMS[{a: b, b: a}.get(axis, axis)] for axis in range(rank))
            second = axis_of(rank, b) + " = -1" * (b == rank - 1)
            yield f"transpose(self: <{listed(DIMS[:rank])}>, a: {axis_of(rank, a)}, b: {second}) -> <{swapped}>"
    for shape, a, b, swapped in [
        ("*Ts, A, B", -2, -1, "*Ts, B, A"),
        ("*Ts, A, B, C", -3, -2, "*Ts, B, A, C"),
        ("A, B, *Ts", 0, 1, "B, A, *Ts"),
        ("A, B, C, *Ts", 1, 2, "A, C, B, *Ts"),
    ]:
        yield f"transpose(self: <{shape}>, a: Literal[{a}], b: Literal[{b}]) -> <{swapped}>"
        yield f"transpose(self: <{shape}>, a: Literal[{b}], b: Literal[{a}]) -> <{swapped}>"
    yield f"transpose(self: <{listed(DIMS)}>, a: AnyAxis, b: AnyAxis = -1) -> <{listed(['Any'] * len(DIMS))}>"
    for shape in (*(listed(["int"] * rank) for rank in range(2, 5)), "int, ..."):
        yield f"transpose(self: <{shape}>, a: AnyAxis = -2, b: AnyAxis = -1) -> <S>"


def _subscript(front: Sequence[str], back: Sequence[str]) -> str:
    """The row for an index with the items `front` before its `...`, written or implied, and `back` after it."""
    dims = DIMS[: len(front) + len(back)]
    kept = [{"Int": "", "Whole": dim, "Part": "Any"}[item] for item, dim in zip([*front, *back], dims)]
    index = f"tuple[{listed(front, 'EllipsisType', back)}]"
    if not back:
        index += f" | tuple[{listed(front)}]" + f" | {front[0]}" * (len(front) == 1)
    shape, result = (listed(each[: len(front)], "*Ts", each[len(front) :]) for each in (dims, kept))
    return f"__getitem__(self: <{shape}>, index: {index}, /) -> <{result}>"


def _subscripts() -> Iterator[str]:
    for front, back in [(1, 0), (2, 0), (0, 1), (3, 0), (0, 2), (1, 1), (4, 0)]:
        for items in itertools.product(("Int", "Whole", "Part"), repeat=front + back):
            yield _subscript(items[:front], items[front:])
    item = "Int | Part | EllipsisType"
    yield "__getitem__(self: <S>, index: EllipsisType | tuple[()], /) -> <S>"
    yield f"__getitem__(self: <int, ...>, index: {item} | tuple[{item}, ...], /) -> <S>"
    for rank in range(3, 7):
        for count in range(4, rank + 2):
            index = f"tuple[{listed([item] * count)}]"
            yield f"__getitem__(self: <{listed(DIMS[:rank])}>, index: {index}, /) -> <Any, ...>"


def _splits() -> Iterator[str]:
    yield "split(self: <~N~>, sizes: K, axis: Axis = 0) -> tuple[<~K~>, ...]"
    for count in range(2, 5):
        sizes = [f"K{part + 1}" for part in range(count)]
        parts = listed(f"<~{size}~>" for size in sizes)
        yield f"split(self: <~N~>, sizes: tuple[{listed(sizes)}], axis: Axis = 0) -> tuple[{parts}]"
    yield "split(self: <~N~>, sizes: tuple[int, ...], axis: Axis = 0) -> tuple[<~Any~>, ...]"


METHODS = [
    *rows("""
reshape(self: <S>, shape: Sizes) -> <Sizes>
flatten(self: <int, ...>, start: Literal[0] = 0) -> <int>
flatten(self: <int, ...>, start: AnyAxis) -> <S>
flatten(self: <A>, start: Literal[0] | NameOf[A] = 0) -> <S>
flatten(self: <A, B>, start: Literal[1]) -> <S>
flatten(self: <A, B, C>, start: Literal[2]) -> <S>
flatten(self: <*Ts, A>, start: Literal[-1] | NameOf[A]) -> <S>
flatten(self: <S>, start: Literal[0] = 0) -> <Any>
flatten(self: <A, *Ts>, start: NameOf[A]) -> <Any>
flatten(self: <A, B, *Ts>, start: Literal[1] | NameOf[B]) -> <A, Any>
flatten(self: <A, B, C, *Ts>, start: Literal[2] | NameOf[C]) -> <A, B, Any>
flatten(self: <A, B, C, G, *Ts>, start: Literal[3] | NameOf[G]) -> <A, B, C, Any>
flatten(self: <*Ts, A, B>, start: Literal[-2]) -> <*Ts, Any>
flatten(self: <*Ts, A, B, C>, start: Literal[-3]) -> <*Ts, Any>
flatten(self: <*Ts, A, B, C, G>, start: Literal[-4]) -> <*Ts, Any>
broadcast(self: <~~>, n: K, axis: Position) -> <~K~>
broadcast_like(self: <~~>, other: <~N~: E2 @X>, axis: Axis) -> <~N~>
broadcast_like(self: <S>, other: <S2: E2 @X>, axis: tuple[AnyAxis, ...]) -> <S2>
squeeze(self: <~N~>, axis: Axis) -> <~~>
narrow(self: <~N~>, axis: Axis, start: int, n: K) -> <~K~>
pad(self: <~N~>, before: int, after: int, axis: Axis = -1, value: Real = 0) -> <~Any~>
"""),
    *each(
        "tril triu", "OP(self: <*Ts, A, B>, diagonal: int = 0) -> <S>\nOP(self: <int, ...>, diagonal: int = 0) -> <S>"
    ),
    *_permutes(),
    *_transposes(),
    *_subscripts(),
    *_splits(),
]

FUNCTIONS = rows("""
concat(tensors: tuple[<~N~>, <~M~>], axis: Axis = 0) -> <~Any~>
concat(tensors: tuple[<~N~>, <~M~>, <~J~>], axis: Axis = 0) -> <~Any~>
concat(tensors: Sequence[<~N~>], axis: Axis = 0) -> <~Any~>
concat(tensors: Sequence[<~Any~>], axis: Position = 0) -> <~Any~>
stack(tensors: Sequence[<~~>], n: K, axis: Position = 0) -> <~K~>
stack(tensors: tuple[<~~>, <~~>], n: K, axis: Position = 0) -> <~K~>
stack(tensors: tuple[<~~>, <~~>, <~~>], n: K, axis: Position = 0) -> <~K~>
""")
