"""The forms that most rules take. Each turns the formula of a gradient into a rule that makes closures."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from ..devices import Array, Kernels
from ..graph import Backward, Inputs, Node
from ..recording import rule
from ..staging import Staging


def unary_rule(kernel: str, saves: Literal["input", "output"], pull: Callable[..., Array]) -> None:
    """For a kernel of one operand, whose gradient is `pull(k, g, saved, **options)`."""
    from_output = saves == "output"

    @rule(kernel)
    def make(inputs: Inputs, y: Array, x: Array, **options: Any) -> Backward:
        saved = y if from_output else x

        def backward(k: Kernels, g: Array, grads: Staging, node: Node) -> None:
            (ghost,) = node.inputs
            if grads.wants(ghost):
                grads.add(ghost, pull(k, g, grads.recall(saved, node if from_output else ghost), **options))

        return backward


def linear_rule(kernel: str, pull: Callable[..., Array]) -> None:
    """For a kernel of one operand that saves no array. Its gradient is `pull(k, g, operand_shape, **options)`."""

    @rule(kernel)
    def make(inputs: Inputs, y: Array, x: Array, **options: Any) -> Backward:
        def backward(k: Kernels, g: Array, grads: Staging, node: Node) -> None:
            (ghost,) = node.inputs
            if grads.wants(ghost):
                grads.add(ghost, pull(k, g, ghost.shape, **options))

        return backward
