"""The checks of the built-in layers: calling one, chaining two, and making one. They go by its type parameters."""

from __future__ import annotations

import functools
from typing import Any

from mypy.nodes import TypeInfo

from .. import nn
from ..dtypes import FLOATS
from ..nn.layer import Port, check_fit
from ..shape_rules import images, indexing, layers, products, steps
from .calls import Rule, signature
from .ops import points_into, together
from .results import Result
from .symbols import Undecided
from .values import Network, Operand, tensor

#: The kinds of layer whose `In` is a number of channels. For all others it is the last axis.
_TAKE_CHANNELS = ("ImageLayer", "SignalLayer", "Features", "Channels2d")
_SEQUENCES = ("MultiHeadAttention", "_Block", "Encoder", "Decoder", "Transformer", "_Recurrent")


def layer_rule(definer: TypeInfo, method: str) -> Rule | None:
    if not definer.module_name.startswith(nn.__name__ + "."):
        return None
    if method == "__init__" and definer.name == "_Around":
        return _residual
    if method == "__init__" and isinstance(layer := getattr(nn, definer.name, None), type):
        return functools.partial(_make, layer) if issubclass(layer, nn.Module) else None
    rules: dict[str, Rule] = {"__call__": _call, "__rshift__": _chain, "__rrshift__": _chain_reflected}
    return rules.get(method)


def _make(layer: type, /, *args: object, **keywords: object) -> None:
    try:
        given = signature(layer).bind(*args, **keywords).arguments
    except TypeError:
        raise Undecided from None
    sizes = {name: value for name, value in given.items() if isinstance(value, int)}
    if {"width", "heads"} <= {*sizes}:
        layers.heads(sizes["width"], sizes["heads"])
    for name, what in (("inp", "input"), ("out", "output")):
        if {name, "groups"} <= {*sizes}:
            images.grouped(layer.__name__, what, sizes[name], sizes["groups"])


def _residual(layer: object) -> None:
    if not isinstance(layer, Network):
        raise Undecided
    check_fit("Residual", "the layer", _port(layer, "Out", False), "it", _port(layer, "In", False))


def _call(layer: object, first: object = None, /, *more: object, **options: object) -> Result:
    if not isinstance(layer, Network):
        raise Undecided
    x, op = tensor(first), {"Linear": "linear", "LayerNorm": "layer_norm", "Embedding": "gather"}.get(layer.name)
    if layer.is_a("Lookup"):
        x.share_device(op or layer.name, layer.weights or x)
        table = (layer.parameter("In"), layer.parameter("Out"))
        points_into(op or layer.name, x, table, 0)
        return indexing.slices("gather", table, x.shape, 0)[1]
    if not layer.is_a("Identity", "Flatten", "Upscale2d"):
        x.require(op or layer.name, FLOATS)
    for other in (x, *more):
        together(op or layer.name, other if isinstance(other, Operand) else x, layer.weights)
    shape = _through(layer, x)
    # A result would let the call through without a check of the other tensors' shapes.
    return None if more or any(isinstance(option, Operand) for option in options.values()) else shape


def _through(layer: Network, x: Operand) -> Result:
    if layer.has("Steps_co"):
        return steps.through(x.shape, layer.parameter("Steps_co"))
    if not layer.has("In"):
        return None
    inp = layer.parameter("In")
    if layer.is_a("Channels1d", "Channels2d"):
        layers.channels(layer.name, x.shape, inp, (4,) if layer.is_a("Channels2d") else (2, 3))
        return x.shape
    if layer.is_a("Linear"):
        return products.linear(x.shape, (layer.parameter("Out"), inp), None)
    if layer.is_a("LayerNorm"):
        return products.layer_norm(x.shape, (inp,), None)
    (layers.sequence if layer.is_a(*_SEQUENCES) else layers.features)(layer.name, x.shape, inp)
    return (*x.shape[:-1], layer.parameter("Out")) if layer.is_a("Layer") else None


def _port(layer: Network, parameter: str, on_channels: bool) -> Port | None:
    if not layer.has("In") or not layer.weights:
        return None
    dim, weights = layer.parameter(parameter if layer.has(parameter) else "In"), layer.weights
    dtype: Any = weights.dtype if isinstance(weights.dtype, type) else None
    return Port(dim, None if layer.is_a("Channels1d") else 1 if on_channels else -1, dtype)


def _chain(left: object, right: object) -> Result:
    if not (isinstance(left, Network) and isinstance(right, Network)):
        raise Undecided
    gives = _port(left, "Out", left.is_a(*_TAKE_CHANNELS) and not left.is_a("Features"))
    takes = _port(right, "In", right.is_a(*_TAKE_CHANNELS))
    if right.is_a("Lookup") or not (gives and takes and left.weights and right.weights):
        raise Undecided(f"{right.name} can't follow {left.name} in a chain; call them in turn in a Module")
    check_fit(">>", left.name, gives, right.name, takes)
    left.weights.share_device(">>", right.weights)
    if None not in (gives.axis, takes.axis) and gives.axis != takes.axis:
        fix = "put nn.Flatten() or a global pool between them" if takes.axis == -1 else "call them in turn in a Module"
        raise Undecided(
            f"{left.name} gives {'images' if takes.axis == -1 else 'vectors'}, which {right.name} doesn't take; {fix}"
        )
    return ()


def _chain_reflected(right: object, left: object) -> Result:
    return _chain(left, right)
