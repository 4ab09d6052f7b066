"""The optimizers' steps, one launch for each parameter."""

from __future__ import annotations

import math

from ..fused.basics import wide
from ..fused.optimizers import AdamStep, RmspropStep, SgdStep
from ..protocols import Array
from .basics import BasicCudaKernels
from .gpu import dense


class OptimizerCudaKernels(BasicCudaKernels):
    def sgd(
        self, p: Array, g: Array, velocity: Array | None, *, step: SgdStep, reuse: bool
    ) -> tuple[Array, Array | None]:
        velocity = dense(velocity, wide(p.dtype))
        rule = velocity, float(step.momentum), float(step.dampening), bool(step.nesterov)
        return self._descend(
            "optimizers.sgd", p, g, reuse, step.maximize, (step.weight_decay, 1, step.lr), rule
        ), velocity

    def adam(
        self, p: Array, g: Array, mean: Array, power: Array, peak: Array | None, *, step: AdamStep, reuse: bool
    ) -> tuple[Array, Array, Array, Array | None]:
        mean, power, peak = (dense(state, wide(p.dtype)) for state in (mean, power, peak))
        decay, kept = (0, 1 - step.lr * step.weight_decay) if step.decoupled else (step.weight_decay, 1)
        move = decay, kept, step.lr / (1 - step.beta1**step.number)
        numbers = step.beta1, step.beta2, 1 / math.sqrt(1 - step.beta2**step.number), step.eps
        rule = mean, power, peak, *map(float, numbers)
        return self._descend("optimizers.adam", p, g, reuse, step.maximize, move, rule), mean, power, peak

    def rmsprop(
        self,
        p: Array,
        g: Array,
        power: Array,
        mean: Array | None,
        velocity: Array | None,
        *,
        step: RmspropStep,
        reuse: bool,
    ) -> tuple[Array, Array, Array | None, Array | None]:
        power, mean, velocity = (dense(state, wide(p.dtype)) for state in (power, mean, velocity))
        move = step.weight_decay, 1, step.lr
        rule = power, mean, velocity, *map(float, (step.alpha, step.momentum, step.eps))
        return self._descend("optimizers.rmsprop", p, g, reuse, step.maximize, move, rule), power, mean, velocity

    def _descend(
        self,
        kernel: str,
        p: Array,
        g: Array,
        reuse: bool,
        maximize: bool,
        move: tuple[float, float, float],
        rule: tuple[object, ...],
    ) -> Array:
        """`move` is the decay, the share of `p` that is kept, and the distance; `rule` ends the kernel's arguments."""
        old = dense(p)
        new = old if reuse or old is not p else self._gpu.empty(p.shape, p.dtype)
        shared = new, old, dense(g, wide(p.dtype)), p.size, -1.0 if maximize else 1.0, *map(float, move)
        self._gpu.for_each(kernel, p.dtype, p.size, *shared, *rule)
        return new
