"""The mypy plugin: `plugins = ["tydiff.mypy"]`.

It runs the run time's own shape rules on the dims in a call's types, so mypy can do arithmetic on them, and reports a
mistake once, in the words of the run-time error.
"""

from .hooks import TensorPlugin

__all__ = ["plugin"]


def plugin(version: str) -> type[TensorPlugin]:
    """mypy's entry point."""
    return TensorPlugin
