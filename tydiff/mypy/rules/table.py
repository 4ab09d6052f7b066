"""The table of rules, by the full names under which mypy asks for them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeVar

from ..calls import Rule, op_name
from ..tensors import TENSOR

_Rule = TypeVar("_Rule", bound=Rule)

#: By the full name of a function, or of the class that defines a method and the method.
RULES: dict[str, Rule] = {}

FUNCTIONS, DEVICE, LOSSES = "tydiff.tensor", "tydiff.creation.Device", "tydiff.losses"


def rule(names: str, owner: str = TENSOR, *extras: object) -> Callable[[_Rule], _Rule]:
    """Registers a rule, which takes the op's name and `extras` before the call's own arguments."""

    def register(function: _Rule) -> _Rule:
        for name in names.split():
            RULES[f"{owner}.{name}"] = functools.partial(function, op_name(name), *extras)
        return function

    return register
