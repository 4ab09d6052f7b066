"""Modules, parameters and layers."""

from ..parameter import Buffer, Parameter
from .activations import ReLU
from .layer import Layer, Pointwise, Sequential
from .linear import Linear
from .module import Module

__all__ = ["Buffer", "Layer", "Linear", "Module", "Parameter", "Pointwise", "ReLU", "Sequential"]
