"""The Cpu device's kernels: NumPy, with C where it is built and clearly faster."""

import functools
import os

from ..fused import Kernels
from .kernels import NumpyKernels


def native_status() -> tuple[bool, str]:
    """Whether new `Cpu` objects use the C extension, and why."""
    if os.environ.get("TYDIFF_NATIVE") == "0":
        return False, "TYDIFF_NATIVE=0 turns the C extension off"
    return False, "the C extension was not built; install a C compiler, then tydiff again"


def cpu_kernels() -> Kernels:
    return _kernels(native_status()[0])


@functools.cache
def _kernels(native: bool) -> Kernels:
    return NumpyKernels()
