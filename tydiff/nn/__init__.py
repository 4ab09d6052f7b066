"""Modules, parameters and layers."""

from ..parameter import Buffer, Parameter

__all__ = ["Buffer", "Parameter"]
