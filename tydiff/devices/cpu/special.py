"""The error function, which NumPy lacks."""

from __future__ import annotations

import functools
import math

import numpy as np

from ..protocols import Array, ArrayDtype

_STEPS = 64  # grid points per unit
_END = 6  # erf is 1 in f64 from here on


def erf(x: Array) -> Array:
    """Of f32 or f64, to a unit or two in the last place: a Taylor series around the nearest point of a grid."""
    size = np.minimum(np.abs(x), _END)
    nearest = np.rint(np.fmin(size, _END) * _STEPS)
    distance = size - nearest / _STEPS
    points = nearest.astype(np.intp)
    first, *rest = _coefficients(x.dtype)
    total = first.take(points)
    for coefficients in rest:
        total = total * distance + coefficients.take(points)
    return np.copysign(total, x)


@functools.cache
def _coefficients(dtype: ArrayDtype) -> list[Array]:
    """The series' coefficients at each grid point, highest power first."""
    grid = np.arange(_END * _STEPS + 1) / _STEPS
    derivatives = [np.array([math.erf(point) for point in grid]), 2 / math.sqrt(math.pi) * np.exp(-(grid**2))]
    for n in range(1, 8 if dtype == np.float64 else 4):  # from the recurrence of the Hermite polynomials
        derivatives.append(-2 * grid * derivatives[n] - 2 * (n - 1) * derivatives[n - 1])
    return [(derivative / math.factorial(n)).astype(dtype) for n, derivative in enumerate(derivatives)][::-1]
