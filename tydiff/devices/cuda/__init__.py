"""The Cuda device's kernels, in CuPy. Importing this package doesn't import CuPy."""

from ...errors import DeviceError
from ..fused import Kernels


def cuda_kernels(ordinal: int) -> Kernels:
    """The kernel set of one GPU. Raises DeviceError, saying what is missing, where it can't be had."""
    raise DeviceError("Cuda: CuPy is not installed; install tydiff's extra cuda12 or cuda13")
