"""Checks the model and the optimizer that `save` and `load` are given."""

from __future__ import annotations

from ..nn.module import Module
from ..optim.optimizer import Optimizer


def check_owners(op: str, model: object, opt: object) -> None:
    if not isinstance(model, Module):
        raise TypeError(f"{op}: takes the nn.Module itself, got a {type(model).__name__}; write {op}(path, model)")
    if opt is not None and not isinstance(opt, Optimizer):
        raise TypeError(
            f"{op}: opt takes one optimizer or None, got a {type(opt).__name__}; "
            "put several models in one nn.Module, and pass other data by keyword"
        )
