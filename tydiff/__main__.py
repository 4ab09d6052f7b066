"""`python -m tydiff` says which version, CPU path and GPU are in use."""

import numpy as np

from . import Cuda, DeviceError, __version__
from .devices.cpu import native_status


def main() -> None:
    native, reason = native_status()
    print(f"tydiff {__version__}, NumPy {np.__version__}")
    print(f"Cpu: {'native C kernels' if native else 'NumPy'} ({reason})")
    try:
        print(f"{Cuda()}: available")
    except DeviceError as error:
        print(error)


if __name__ == "__main__":
    main()
