"""Activations, and the backward passes that are worth one kernel."""

from __future__ import annotations

import math
from typing import Protocol

from ..protocols import Array
from .basics import BasicKernels

_CUBIC = 0.044715
_TANH_SCALE = 2 * math.sqrt(2 / math.pi)
# Past this the GELU's gate is exactly 0 or 1, and its cube or square could overflow.
_SATURATED = 40.0


class ActivationKernels(BasicKernels, Protocol):
    def relu(self, x: Array) -> Array:
        return self.maximum(x, 0)

    def relu_backward(self, g: Array, y: Array) -> Array:
        return self.choose(self.le(y, 0), 0.0, g)

    def tanh_backward(self, g: Array, y: Array) -> Array:
        return self.chain(g, self.sub(1.0, self.square(y)))

    def sigmoid(self, x: Array) -> Array:
        return self.cast_like(self.reciprocal(self.add(self.exp(self.neg(self.widen(x))), 1.0)), x)

    def sigmoid_backward(self, g: Array, y: Array) -> Array:
        return self.chain(g, self.mul(y, self.sub(1.0, y)))

    def softplus(self, x: Array) -> Array:
        return self.add(self.relu(x), self.log1p(self.exp(self.neg(self.abs(x)))))

    def gelu(self, x: Array, *, tanh: bool) -> Array:
        wide = self.widen(x)
        return self.cast_like(self.mul(wide, self._gelu_gate(wide, tanh)), x)

    def gelu_backward(self, g: Array, x: Array, *, tanh: bool) -> Array:
        z = self.minimum(self.maximum(self.widen(x), -_SATURATED), _SATURATED)
        gate, squared = self._gelu_gate(z, tanh), self.square(z)
        if tanh:
            inner_slope = self.add(self.mul(squared, 3 * _CUBIC * _TANH_SCALE), _TANH_SCALE)
            density = self.mul(self.mul(gate, self.sub(1.0, gate)), inner_slope)
        else:
            density = self.mul(self.exp(self.mul(squared, -0.5)), 1 / math.sqrt(2 * math.pi))
        return self.chain(g, self.cast_like(self.add(gate, self.mul(z, density)), g))

    def _gelu_gate(self, x: Array, tanh: bool) -> Array:
        if tanh:  # (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its precision in the left tail
            return self.sigmoid(self.mul(x, self.add(self.mul(self.square(x), _CUBIC * _TANH_SCALE), _TANH_SCALE)))
        return self.mul(self.add(self.erf(self.mul(x, math.sqrt(0.5))), 1.0), 0.5)
