"""The kernels: everything that computes on an array. `Kernels` is what a device must offer."""

from .fused import Kernels
from .protocols import Array, Axes, Operand, Picks, Place, ScatterOp, Window

__all__ = ["Array", "Axes", "Kernels", "Operand", "Picks", "Place", "ScatterOp", "Window"]
