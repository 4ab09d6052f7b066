"""What layers ask of their dims."""

from __future__ import annotations

from ..errors import ShapeError
from ..shapes import Shape, show, show_dim
from .dims import count, differ, exceeds, sizes_differ


def heads(width: int, n: int) -> None:
    if exceeds(1, n) or exceeds(n, width) or sizes_differ(count([width]) % count([n]), 0):
        raise ShapeError(
            f"MultiHeadAttention: {show_dim(width)} can't be shared by {show_dim(n)} heads; "
            "take a number of heads that divides the width"
        )


def features(op: str, x: Shape, width: int) -> None:
    if not x or differ(x[-1], width):
        raise ShapeError(f"{op}: takes (..., {show_dim(width)}), got {show(x)}; put the features last")


def sequence(op: str, x: Shape, width: int) -> None:
    if len(x) < 2 or differ(x[-1], width):
        raise ShapeError(
            f"{op}: takes (..., length, {show_dim(width)}), got {show(x)}; put the batch first, the features last"
        )


def channels(op: str, x: Shape, n: int, ranks: tuple[int, ...]) -> None:
    if len(x) not in ranks or differ(x[1], n):
        raise ShapeError(
            f"{op}: takes {' or '.join(map(str, ranks))} axes with {show_dim(n)} on axis 1, got {show(x)}; "
            "put the batch first and the channels next"
        )
