"""Scatter in NumPy, whose `ufunc.at` applies duplicates one by one and is fast only on flat arrays."""

from __future__ import annotations

import numpy as np

from ..protocols import Array, ScatterOp

CHUNK = 2**16  # flat positions made at a time, so that they stay in the cache

_UFUNCS: dict[ScatterOp, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.true_divide,
    "max": np.maximum,
    "min": np.minimum,
}


def apply(buffer: Array, updates: Array, index: Array, op: ScatterOp) -> None:
    """Applies (outer, count, inner) updates to a C-ordered (outer, n, inner) buffer, in place."""
    outer, n, inner = buffer.shape
    if op == "assign":  # NumPy promises no order among duplicates, so they all write the last one's value
        last = np.zeros(n, np.int64)
        np.maximum.at(last, index, np.arange(len(index)))
        buffer[:, index] = updates.take(last.take(index), axis=1)
        return
    at, flat = _UFUNCS[op].at, buffer.reshape(-1)
    if outer == inner == 1:
        at(flat, index, updates.reshape(-1))
        return
    block_starts = np.arange(outer)[:, None, None] * (n * inner) + np.arange(inner)
    step = max(1, CHUNK // (outer * inner))
    for start in range(0, len(index), step):
        positions = block_starts + index[start : start + step, None] * inner
        at(flat, positions.reshape(-1), updates[:, start : start + step].reshape(-1))
