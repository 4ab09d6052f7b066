"""The activations and dropout: layers that keep the type of any float tensor."""

from __future__ import annotations

from ..tensor import Tensor
from .generics import D2, F, S, T
from .layer import Pointwise


class ReLU(Pointwise):
    """`max(x, 0)`.

    >>> nn.ReLU()(dev.tensor([-1, 2])).tolist()
    [0.0, 2.0]
    """

    def __call__(self, x: Tensor[S, F, D2, T], /) -> Tensor[S, F, D2, T]:
        return x.relu()
