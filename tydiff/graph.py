"""The graph that a tape records: ghosts at its leaves, and nodes that hold backward closures."""

from __future__ import annotations

import enum
import itertools
import threading
from collections.abc import Callable
from typing import Any, TypeAlias

from .devices import Array, Kernels
from .value import Value

#: `backward(kernels, gradient, grads, node)`: sends the gradient of `node` on to its inputs, through `grads`.
Backward: TypeAlias = Callable[[Kernels, Array, Any, "Node"], None]
#: One entry for each positional operand of a kernel: None where no gradient is wanted.
Inputs: TypeAlias = tuple[Any, ...]

# Counts down, so that a heap gives the newest node first: each after all that used it.
_next_id = itertools.count(0, -1).__next__
_naming = threading.Lock()


class Role(enum.Enum):
    CONSTANT = enum.auto()
    TRAINABLE = enum.auto()
    FROZEN = enum.auto()


class Ghost:
    """A tensor's identity and layout, without its data: enough to allocate its gradient."""

    __slots__ = ("kernels", "shape")

    shape: tuple[int, ...]
    kernels: Kernels


class Leaf(Ghost):
    """The ghost of a tensor that no recorded op made."""

    __slots__ = ("role",)

    def __init__(self, x: Value, role: Role) -> None:
        self.shape = x._data.shape
        self.kernels = x._kernels
        self.role = role


class Node(Ghost):
    """The ghost of a recorded result. It points at the ghosts of its inputs, so merging two tapes is making a node.

    A `quiet` node came from parameters alone and holds nothing that depends on data, so no pass frees it.
    """

    __slots__ = ("backward", "id", "inputs", "quiet")

    def __init__(
        self, shape: tuple[int, ...], kernels: Kernels, backward: Backward, inputs: Inputs, quiet: bool
    ) -> None:
        self.shape = shape
        self.kernels = kernels
        self.id = _next_id()
        self.backward: Backward | None = backward
        self.inputs = inputs
        self.quiet = quiet


def ghost_of(x: Value) -> Ghost:
    """The ghost of a float tensor. A constant gets one when it first needs it."""
    if x._node is None:
        with _naming:
            if x._node is None:
                x._node = Leaf(x, Role.CONSTANT)
    return x._node
