"""What a tensor is made of, below the class that has its methods."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from .devices.protocols import Array, Kernels
    from .dtypes import AnyDtype
    from .graph import Ghost


class Value:
    """The fields of a tensor. Ops are written against this class, and `Tensor` adds them as its methods."""

    __slots__ = ("__weakref__", "_data", "_device", "_dtype", "_kernels", "_node", "_shape", "_tape")

    _data: Array
    _shape: Any
    _dtype: AnyDtype
    _device: Any
    _kernels: Kernels
    _node: Ghost | None
    _tape: Any

    #: The class of every op's result. `Tensor` puts itself here, so that no op has to import it.
    _result: ClassVar[type[Value]]
