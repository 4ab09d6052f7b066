"""Modules, parameters and layers."""

from ..parameter import Buffer, Parameter
from .activations import (
    GELU,
    Abs,
    Cos,
    Dropout,
    Exp,
    Identity,
    LeakyReLU,
    Log,
    LogSoftmax,
    PReLU,
    ReLU,
    Sigmoid,
    SiLU,
    Sin,
    Softmax,
    Softplus,
    Sqrt,
    Square,
    Tanh,
)
from .attention import MultiHeadAttention
from .branches import ProductOf, Residual, SumOf
from .embedding import Embedding, Lookup
from .layer import Layer, Pointwise, Sequential
from .linear import Bias, Linear
from .module import Module
from .norms import BatchNorm1d, BatchNorm2d, LayerNorm, RMSNorm
from .recurrent import GRU, LSTM
from .transformer import BlockOptions, Decoder, DecoderBlock, Encoder, EncoderBlock, Transformer

__all__ = [
    "GELU",
    "GRU",
    "LSTM",
    "Abs",
    "BatchNorm1d",
    "BatchNorm2d",
    "Bias",
    "BlockOptions",
    "Buffer",
    "Cos",
    "Decoder",
    "DecoderBlock",
    "Dropout",
    "Embedding",
    "Encoder",
    "EncoderBlock",
    "Exp",
    "Identity",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "Log",
    "LogSoftmax",
    "Lookup",
    "Module",
    "MultiHeadAttention",
    "PReLU",
    "Parameter",
    "Pointwise",
    "ProductOf",
    "RMSNorm",
    "ReLU",
    "Residual",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Sin",
    "Softmax",
    "Softplus",
    "Sqrt",
    "Square",
    "SumOf",
    "Tanh",
    "Transformer",
]
