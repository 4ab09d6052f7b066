"""Each op's checks, in the order in which the run time makes them, on what `values.py` reads from a call.

A rule takes its op's parameters under their own names, read or not, since a call may pass any of them by keyword. It
raises the run time's error if the call can't be right, and `Undecided` if the types don't say enough.
"""

from . import (  # noqa: F401  (they add to RULES)
    basics,
    creation,
    elementwise,
    images,
    indexing,
    losses,
    movement,
    ordering,
    patterns,
    products,
    reduce,
)
from .layers import layer_rule
from .table import RULES

__all__ = ["RULES", "layer_rule"]
