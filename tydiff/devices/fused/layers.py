"""The kernels of whole layers: linear, softmax, attention, layer norm and cross entropy."""

from __future__ import annotations

import math
from typing import Protocol

from ..protocols import Array, Axes
from .basics import BasicKernels


class LayerKernels(BasicKernels, Protocol):
    def linear(self, x: Array, weight: Array, bias: Array | None) -> Array:
        y = self.matmul(self.as_rows(x), self.transpose(weight))
        return self.reshape(y if bias is None else self.add(y, bias), shape=(*x.shape[:-1], weight.shape[0]))

    def logsumexp(self, x: Array, *, axes: Axes) -> Array:
        """Keeps the reduced axes."""
        wide = self.widen(x)
        peak = self._peak(wide, axes)
        peak = self.choose(self.isfinite(peak), peak, 0.0)
        total = self.sum(self.exp(self.sub(wide, peak)), axes=axes, keepdims=True)
        return self.cast_like(self.add(self.log(total), peak), x)

    def softmax(self, x: Array, *, axis: int) -> Array:
        """A row that is all −inf gives zeros."""
        powers = self.exp(self._shifted(x, axis))
        total = self.sum(powers, axes=(axis,), keepdims=True)
        return self.cast_like(self.div(powers, self.maximum(total, 1.0)), x)

    def softmax_backward(self, g: Array, y: Array, *, axis: int) -> Array:
        wide = self.widen(y)
        weighted = self.absorb(self.widen(g), wide)
        return self.cast_like(self.sub(weighted, self.absorb(self.sum(weighted, axes=(axis,), keepdims=True), wide)), g)

    def log_softmax(self, x: Array, *, axis: int) -> Array:
        shifted = self._shifted(x, axis)
        powers = self.exp(shifted)
        peaks = self.floor(powers)
        ties, rest = (self.sum(part, axes=(axis,), keepdims=True) for part in (peaks, self.sub(powers, peaks)))
        return self.cast_like(self.sub(shifted, self._log_total(rest, self.sub(ties, 1.0))), x)

    def log_softmax_backward(self, g: Array, y: Array, *, axis: int) -> Array:
        wide = self.widen(g)
        result = self.sub(wide, self.chain(self.sum(wide, axes=(axis,), keepdims=True), self.exp(self.widen(y))))
        return self.cast_like(self.choose(self.eq(self._peak(y, (axis,)), -math.inf), 0.0, result), g)

    def attention(self, queries: Array, keys: Array, values: Array, barred: Array | None) -> Array:
        """Scaled dot-product attention. `barred` has the shape of the scores, or of their last two axes."""
        return self.matmul(self._attention_weights(queries, keys, barred)[1], values)

    def attention_backward(
        self, g: Array, queries: Array, keys: Array, values: Array, barred: Array | None
    ) -> tuple[Array, Array, Array]:
        """It makes the weights again, as keeping them would take the square of the length."""
        scaled, weights = self._attention_weights(queries, keys, barred)
        of_scores = self.softmax_backward(self.matmul(g, self.transpose(values)), weights, axis=g.ndim - 1)
        if barred is not None:
            of_scores = self.choose(barred, 0.0, of_scores)
        of_queries = self.div(self.matmul(of_scores, keys), math.sqrt(queries.shape[-1]))
        return of_queries, self.matmul(self.transpose(of_scores), scaled), self.matmul(self.transpose(weights), g)

    def cross_entropy(self, logits: Array, labels: Array) -> Array:
        """One loss for each row of a matrix, in f32 where the logits are f16."""
        shifted, offsets = self._shifted(logits, 1), self._label_offsets(logits, labels)
        picked = self.take(shifted, offsets, axes=range(2))
        shifted = self.scatter(shifted, self.filled_like(picked, value=-math.inf), offsets, axes=range(2), op="add")
        return self.sub(self._log_total(self.sum(self.exp(shifted), axes=(1,)), self.expm1(picked)), picked)

    def cross_entropy_backward(self, g: Array, logits: Array, labels: Array) -> Array:
        spread = self.chain(self.reshape(g, shape=(g.shape[0], 1)), self.softmax(self.widen(logits), axis=1))
        result = self.scatter(spread, g, self._label_offsets(logits, labels), axes=range(2), op="sub")
        return self.cast_like(result, logits)

    def layer_norm(self, x: Array, weight: Array | None, bias: Array | None, *, eps: float) -> Array:
        """Along the last axis."""
        y, _ = self._standardized(x, eps)
        if weight is not None:
            y = self.mul(y, self.widen(weight))
        if bias is not None:
            y = self.add(y, self.widen(bias))
        return self.cast_like(y, x)

    def layer_norm_backward(
        self, g: Array, x: Array, weight: Array | None, *, eps: float
    ) -> tuple[Array, Array | None, Array | None]:
        """The gradients of the input, the weight and the bias; the last two are None where the weight is."""
        normal, scale = self._standardized(x, eps)
        wide = self.widen(g)
        inner = wide if weight is None else self.mul(wide, self.widen(weight))
        tangential = self.sub(
            self.sub(inner, self._row_mean(inner)), self.mul(normal, self._row_mean(self.mul(inner, normal)))
        )
        of_input = self.cast_like(self.mul(tangential, scale), g)
        if weight is None:
            return of_input, None, None
        rows = tuple(range(x.ndim - 1))
        return of_input, self.cast_like(self.sum(self.mul(wide, normal), axes=rows), g), self.sum(g, axes=rows)

    def _attention_weights(self, queries: Array, keys: Array, barred: Array | None) -> tuple[Array, Array]:
        scaled = self.div(queries, math.sqrt(queries.shape[-1]))
        scores = self.matmul(scaled, self.transpose(keys))
        if barred is not None:
            scores = self.choose(barred, -math.inf, scores)
        return scaled, self.softmax(scores, axis=scores.ndim - 1)

    def _peak(self, x: Array, axes: Axes) -> Array:
        if all(x.shape[axis] for axis in axes):
            return self.max(self.constant(x), axes=axes, keepdims=True)
        return self.full(shape=(), value=0, dtype=x.dtype)

    def _shifted(self, x: Array, axis: int) -> Array:
        """`x` less its peak. Its exponentials add up to 1 or more, or to 0 in a row that is all −inf."""
        x = self.widen(x)
        peak = self._peak(x, (axis,))
        return self.sub(x, self.choose(self.eq(peak, -math.inf), 0.0, peak))

    def _log_total(self, a: Array, b: Array) -> Array:
        """`log(1 + a + b)`. The 1 is the peak's, and is kept apart so that a confident row's small rest isn't lost."""
        return self.log1p(self.maximum(self.add(a, b), 0.0))

    def _label_offsets(self, logits: Array, labels: Array) -> Array:
        return self.add(self.mul(self.arange(n=logits.shape[0]), logits.shape[1]), labels)

    def _row_mean(self, x: Array) -> Array:
        return self.div(self.sum(x, axes=(x.ndim - 1,), keepdims=True), float(x.shape[-1]))

    def _standardized(self, x: Array, eps: float) -> tuple[Array, Array]:
        x = self.widen(x)
        mean = self._row_mean(x)
        centred = self.sub(x, mean)
        variance = self._row_mean(self.square(centred))
        # Where the mean dwarfs the spread, as in a constant row, what rounding left of it counts.
        missed = self.choose(self.lt(variance, self.mul(self.square(mean), 1e-4)), self._row_mean(centred), 0.0)
        scale = self.reciprocal(self.sqrt(self.add(variance, eps)))
        return self.mul(self.sub(centred, self.constant(missed)), scale), scale
