"""Convolutions, pools and upscaling."""

from collections.abc import Iterator

_BIAS = "bias: <Out> | None = None"


def _convolutions(name: str, sizes: str, option: str, padding: str, more: str = "") -> Iterator[str]:
    """Only with one group are the weight's channels those of both the input and the result."""
    transposed = "transpose" in name
    kernel, computed = ("M, N", "Any, Any") if "," in sizes else ("M", "Any")
    defaults = f"stride: {option} = 1, padding: {padding} = 0, dilation: {option} = 1"
    placed = f"stride: {option}, padding: {padding}, dilation: {option}"
    start = f"{name}(self: <*Ts, In, {sizes}: Float>, weight: "
    weight = f"<{'In, Out' if transposed else 'Out, In'}, {kernel}>"
    yield f"{start}{weight}, {defaults}, groups: Literal[1] = 1, *, {_BIAS}{more}) -> <*Ts, Out, {computed}>"
    weight, out = (f"<In, B, {kernel}>", "Any") if transposed else (f"<Out, B, {kernel}>", "Out")
    for groups in (f"{defaults}, *, groups: int", f"{placed}, groups: int, *"):
        yield f"{start}{weight}, {groups}, {_BIAS}{more}) -> <*Ts, {out}, {computed}>"
    yield (
        f"{name}(self: <int, ...: Float>, weight: <S2>, {defaults}, groups: int = 1, *, bias: <S3> | None = None{more})"
        " -> <S>"
    )


def _resizing(name: str, kind: str, parameters: str, sizes: str = "Any, Any") -> Iterator[str]:
    yield f"{name}(self: <*Ts, C, H, J{kind}>, {parameters}) -> <*Ts, C, {sizes}>"
    yield f"{name}(self: <int, ...{kind}>, {parameters}) -> <S>"


def _upscales() -> Iterator[str]:
    for kind, mode, corners in [
        (": Float", 'mode: Literal["nearest", "bilinear"] = "nearest"', "align_corners: bool = False"),
        ("", 'mode: Literal["nearest"] = "nearest"', "align_corners: Literal[False] = False"),
    ]:
        yield from _resizing("upscale2d", kind, f"scale: Pair, {mode}, *, {corners}")
        yield from _resizing("upscale2d", kind, f"*, size: tuple[K1, K2], {mode}, {corners}", "K1, K2")
        yield from _resizing("upscale2d", kind, f"*, size: K, {mode}, {corners}", "K, K")


_POOL = "kernel: Pair, stride: Pair | None = None, padding: Pair = 0"
_NAMED = 'Literal["same", "valid"]'

METHODS = [
    *_convolutions("conv1d", "H", "int | tuple[int]", f"int | tuple[int] | {_NAMED}"),
    *_convolutions("conv2d", "H, J", "Pair", f"Pair | {_NAMED}"),
    *_convolutions("conv_transpose2d", "H, J", "Pair", "Pair", ", output_padding: Pair = 0"),
    *_resizing("max_pool2d", ": Number", f"{_POOL}, dilation: Pair = 1"),
    *_resizing("min_pool2d", ": Number", f"{_POOL}, dilation: Pair = 1"),
    *_resizing("avg_pool2d", ": Float", f"{_POOL}, *, count_include_pad: bool = True"),
    *_upscales(),
]
