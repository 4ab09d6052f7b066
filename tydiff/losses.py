"""Loss functions. Checkers read their signatures from `losses.pyi`."""

from .ops.losses import cross_entropy, soft_cross_entropy

__all__ = ["cross_entropy", "soft_cross_entropy"]
