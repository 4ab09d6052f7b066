"""The kernel set that records: it runs a device's kernel, and pushes the closure that the kernel's rule makes.

Ops use it in the forward pass. A backward pass that must itself be differentiated hands it to the closures, so one rule
serves every order, and forward mode.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

from .devices import Array, Kernels
from .graph import Backward, Ghost, Node

#: `rule(inputs, result, *operands, **options)` makes the closure. It gets raw arrays, and keeps only those it needs.
Rule: TypeAlias = Callable[..., Backward]
_R = TypeVar("_R", bound=Rule)

RULES: dict[str, Rule] = {}


def rule(kernel: str) -> Callable[[_R], _R]:
    """Makes a function the derivative of a kernel."""

    def register(function: _R) -> _R:
        RULES[kernel] = function
        return function

    return register


class Tracked:
    """An array whose gradient is wanted. To a recording kernel set, a raw array is a constant."""

    __slots__ = ("array", "dtype", "ghost", "ndim", "shape")

    def __init__(self, array: Array, ghost: Ghost) -> None:
        self.array, self.ghost = array, ghost
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim


def untracked(x: Any) -> Any:
    return x.array if type(x) is Tracked else x


class _Recorder:
    def __init__(self, kernels: Kernels, quiet: bool) -> None:
        self._kernels, self._quiet = kernels, quiet
        self.constant = untracked

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name in RULES:
            method = self._recorded(getattr(self._kernels, name), RULES[name])
        elif (default := getattr(Kernels, name, None)) and ".fused." in default.__module__:
            method = functools.partial(default, self)
        else:
            method = functools.partial(self._without_gradient, name)
        self.__dict__[name] = method
        return method

    def _recorded(self, kernel: Callable[..., Array], make_closure: Rule) -> Callable[..., Array]:
        kernels, quiet = self._kernels, self._quiet

        def call(*operands: Any, **options: Any) -> Array:
            arrays, ghosts, wanted = [], [], False
            for operand in operands:
                if type(operand) is Tracked:
                    arrays.append(operand.array)
                    ghosts.append(operand.ghost)
                    wanted = True
                else:
                    arrays.append(operand)
                    ghosts.append(cast(Ghost, None))
            result = kernel(*arrays, **options)
            if not wanted or result.dtype.kind != "f":
                return result
            inputs = tuple(ghosts)
            closure = make_closure(inputs, result, *arrays, **options)
            return Tracked(result, Node(result.shape, kernels, closure, inputs, quiet))

        return call

    def _without_gradient(self, name: str, *operands: Any, **options: Any) -> Any:
        result = getattr(self._kernels, name)(*map(untracked, operands), **options)
        if hasattr(result, "dtype") and result.dtype.kind == "f" and Tracked in map(type, operands):
            raise AssertionError(f"the kernel {name} has no rule, so a gradient through it would be lost")
        return result


#: `recorder(kernels, quiet)` is `kernels`, taking and giving `Tracked` arrays as well as raw ones.
recorder = cast(Callable[[Kernels, bool], Kernels], functools.cache(_Recorder))
