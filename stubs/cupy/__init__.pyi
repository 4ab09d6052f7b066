# The part of CuPy that tydiff calls by name. What it shares with NumPy is reached through an untyped `xp`.

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import cuda as cuda

__version__: str

class ndarray:
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def size(self) -> int: ...
    @property
    def device(self) -> cuda.Device: ...
    def get(
        self, stream: cuda.Stream | None = None, order: str = "C", out: None = None, blocking: bool = True
    ) -> np.ndarray[Any, np.dtype[Any]]: ...
    def reshape(self, *shape: int | tuple[int, ...], order: str = "C", copy: bool | None = None) -> ndarray: ...

class RawKernel:
    def __init__(self, code: str, name: str, options: tuple[str, ...] = (), backend: str = "nvrtc") -> None: ...
    def __call__(
        self, grid: tuple[int, ...], block: tuple[int, ...], args: tuple[object, ...], **kwargs: int
    ) -> None: ...

def arange(start: int, stop: int | None = None, step: int = 1, dtype: DTypeLike | None = None) -> ndarray: ...
def asarray(
    a: ArrayLike,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
    blocking: bool = False,
) -> ndarray: ...
def empty(shape: tuple[int, ...], dtype: DTypeLike = ..., order: str = "C") -> ndarray: ...
def from_dlpack(array: object, *, device: None = None, copy: bool | None = None) -> ndarray: ...
def zeros(shape: tuple[int, ...], dtype: DTypeLike = ..., order: str = "C") -> ndarray: ...
