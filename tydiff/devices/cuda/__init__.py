"""The Cuda device's kernels, in CuPy and CUDA C. Importing this package doesn't import CuPy."""

from __future__ import annotations

import functools
from types import ModuleType

from ..fused import Kernels


def cuda_kernels(ordinal: int) -> Kernels:
    """The kernel set of one GPU. Raises DeviceError, saying what is missing, where it can't be had."""
    from .gpu import import_cupy

    return _kernels(import_cupy(), ordinal)


@functools.cache
def _kernels(cupy: ModuleType, ordinal: int) -> Kernels:
    from .gpu import Gpu
    from .kernel_set import CudaKernels

    return CudaKernels(cupy, Gpu(ordinal))
