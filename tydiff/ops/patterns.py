"""Ops that a pattern of axis names describes. They come down to reshapes, permutes, sums and matrix products."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..devices import Array, Kernels
from ..dtypes import NUMBERS
from ..shape_rules import patterns as shapes
from ..shape_rules.kinds import common, require
from ..value import Value
from .arguments import tensor
from .core import Op, shaped


def rearrange(x: Value, pattern: str, /, **dims: int) -> Value:
    """Splits, reorders and joins axes by a pattern, as einops does.

    `(a b)` is one axis made of two, `1` or `()` is an axis of size 1, and `...` stands for any number of axes. To split
    an axis, give all its parts but one by keyword. A dim that is given so, or that moves whole, keeps its name.

    >>> dev.zeros((2, 5, 12)).rearrange("batch seq (heads part) -> batch heads seq part", heads=3).shape
    (2, 3, 5, 4)
    """
    parts, order, shape = shapes.rearrange(x._shape, pattern, dims)
    op = Op("rearrange", x)
    k = op.kernels
    moved = k.permute(shaped(k, op.arrays[0], parts), axes=order)
    return op.result(shaped(k, moved, shape), shape)


class _Term(NamedTuple):
    """An array with a name for each axis."""

    array: Array
    names: Sequence[str]

    def ordered(self, k: Kernels, names: Sequence[str]) -> Array:
        axes = tuple(map(self.names.index, names))
        return self.array if axes == tuple(range(len(axes))) else k.permute(self.array, axes=axes)

    def diagonal(self, k: Kernels) -> _Term:
        """With one axis for each name."""
        array, names = self.array, list(self.names)
        while repeated := [axis for axis, name in enumerate(names) if name in names[:axis]]:
            second = repeated[0]
            first, n = names.index(names[second]), array.shape[second]
            others = [axis for axis in range(len(names)) if axis not in (first, second)]
            square = k.permute(array, axes=(*others, first, second))
            flat = k.reshape(square, shape=(*square.shape[:-2], n * n))
            array = k.along(flat, axis=len(others), part=slice(None, None, n + 1))
            names = [names[axis] for axis in (*others, first)]
        return _Term(array, names)

    def summed(self, k: Kernels, kept: Collection[str]) -> _Term:
        axes = tuple([axis for axis, name in enumerate(self.names) if name not in kept])
        return _Term(k.sum(self.array, axes=axes), [name for name in self.names if name in kept]) if axes else self


def _product(k: Kernels, a: _Term, b: _Term, kept: Collection[str], size: dict[str, int]) -> _Term:
    """The product of two terms, summed over the names that they share and that aren't `kept`."""
    batch = [name for name in a.names if name in b.names and name in kept]
    inner = [name for name in a.names if name in b.names and name not in kept]
    rows = [name for name in a.names if name not in b.names]
    columns = [name for name in b.names if name not in a.names]

    def matrices(term: _Term, down: list[str], across: list[str]) -> Array:
        groups = [*zip(batch), down, across]
        shape = tuple([math.prod([size[name] for name in group]) for group in groups])
        return shaped(k, term.ordered(k, batch + down + across), shape)

    names = batch + rows + columns
    product = (k.matmul if inner else k.mul)(matrices(a, rows, inner), matrices(b, inner, columns))
    return _Term(shaped(k, product, tuple([size[name] for name in names])), names)


def _needed(terms: Sequence[_Term], result: Sequence[str], *without: int) -> set[str]:
    """The names that the result has, or any term but those at the given places."""
    return {*result, *(name for place, term in enumerate(terms) if place not in without for name in term.names)}


def _cheapest_pair(terms: Sequence[_Term], result: Sequence[str], size: dict[str, int]) -> tuple[int, int]:
    """The two terms whose product is the smallest, and of those the least work."""

    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        names = {name for place in pair for name in terms[place].names}
        kept = names & _needed(terms, result, *pair)
        return math.prod(size[name] for name in kept), math.prod(size[name] for name in names)

    return (0, 1) if len(terms) == 2 else min(itertools.combinations(range(len(terms)), 2), key=cost)


def einsum(pattern: str, /, *tensors: Value) -> Value:
    """Multiplies tensors, and sums over the axes that the result doesn't name.

    The pattern has a letter for each axis (`"bij,bjk->bik"`), or names with spaces between them
    (`"batch i j, batch j k -> batch i k"`). A name that an operand repeats takes its diagonal, and `...` stands for any
    number of axes. With no `->`, the result has the names that occur once, in alphabetical order. Axes never stretch.

    >>> einsum("ij,j->i", dev.tensor([[1, 2], [3, 4]]), dev.tensor([1, 1])).tolist()
    [3.0, 7.0]
    """
    shapes.as_pattern("einsum", pattern)
    operands, result, shape = shapes.einsum(pattern, [tensor("einsum", "each operand", x)._shape for x in tensors])
    for x in tensors:
        require("einsum", x._dtype, NUMBERS)
        common("einsum", tensors[0]._dtype, x._dtype)
    op = Op("einsum", *tensors)
    k = op.kernels
    size = {name: n for names, array in zip(operands, op.arrays) for name, n in zip(names, array.shape)}
    terms = [_Term(array, names).diagonal(k) for array, names in zip(op.arrays, operands)]
    terms = [term.summed(k, _needed(terms, result, place)) for place, term in enumerate(terms)]
    while len(terms) > 1:
        first, second = _cheapest_pair(terms, result, size)
        terms[first] = _product(k, terms[first], terms[second], _needed(terms, result, first, second), size)
        del terms[second]
    # A result needs a node of its own, even where the pattern changes nothing.
    return op.result(k.permute(terms[0].array, axes=tuple(map(terms[0].names.index, result))), shape)
