"""ONNX's own cases for convolutions, pools, resizing and einsum."""

import collections
import functools

import numpy as np
import pytest

from tests.ops.onnx_cases import cases
from tests.ops.values import tensor
from tydiff import einsum, nn


class NotOffered(Exception):
    """A case uses an option that tydiff lacks."""


def only(condition, otherwise):
    if not condition:
        raise NotOffered(otherwise)


def even_padding(x, kernel, strides, pads, auto_pad):
    only(x.ndim < 5, "three axes")
    if auto_pad:
        totals = [max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in zip(x.shape[2:], kernel, strides)]
        pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    before, after = np.split(np.array(pads or [0, 0] * len(kernel)), 2)
    only((before == after).all(), "uneven padding")
    return tuple(before.tolist())


def conv(x, weight, kernel_shape, strides=(1, 1), pads=None, auto_pad=None):
    return x.conv2d(weight, strides, even_padding(x, kernel_shape, strides, pads, auto_pad))


def conv_transpose(x, weight, strides=1, pads=None, dilations=1, group=1, output_padding=0, output_shape=None, **rest):
    only("auto_pad" not in rest, "uneven padding")
    only(output_padding or not output_shape, "an output size in place of output_padding")
    if x.ndim == 3:
        return x.broadcast(1, 2).conv_transpose2d(weight.broadcast(1, 2)).squeeze(2)
    padding = even_padding(x, weight.shape[2:], strides, pads, None)
    return x.conv_transpose2d(weight, strides, padding, dilations, group, output_padding=output_padding)


def pool(op, x, kernel_shape, strides=None, pads=None, auto_pad=None, ceil_mode=0, **options):
    strides = strides or [1] * len(kernel_shape)
    padding = even_padding(x, kernel_shape, strides, pads, auto_pad)
    only(not ceil_mode, "ceil_mode")
    only(all(2 * p <= k for p, k in zip(padding, kernel_shape)), "more padding than half the kernel")
    if x.ndim == 3:
        return getattr(x.broadcast(1, 2), op)((1, *kernel_shape), (1, *strides), (0, *padding), **options).squeeze(2)
    return getattr(x, op)(kernel_shape, strides, padding, **options)


def max_pool(x, dilations=1, storage_order=0, **window):
    return pool("max_pool2d", x, dilation=dilations, **window)


def average_pool(x, count_include_pad=0, dilations=None, **window):
    only(x.ndim == 5 or not dilations, "a dilated mean")
    return pool("avg_pool2d", x, count_include_pad=bool(count_include_pad), **window)


def global_pool(layer, x):
    y = layer(x if x.ndim == 4 else x.broadcast(1, 2))
    return y.reshape((*y.shape, *[1] * (x.ndim - 2)))


def resize(x, given, mode, axes=range(4), coordinate_transformation_mode=b"half_pixel", **rest):
    only(mode != b"cubic", "cubic")
    only(not rest.keys() & {"antialias", "keep_aspect_ratio_policy"}, "antialiasing, or keeping the aspect ratio")
    only(coordinate_transformation_mode in (b"half_pixel", b"align_corners"), "other ways to place the pixels")
    numbers = dict(zip(axes, given.tolist()))
    size = [numbers[axis] * (x.shape[axis] if given.numpy().dtype.kind == "f" else 1) for axis in (2, 3)]
    only(all(n == int(n) for n in size), "a scale that gives no whole size")
    size = tuple(map(int, size))
    if mode == b"linear":
        return x.upscale2d(size=size, mode="bilinear", align_corners=coordinate_transformation_mode == b"align_corners")
    only(not rest and not np.any(np.mod(size, x.shape[2:])), "nearest by rounding, at a scale that isn't whole")
    return x.upscale2d((size[0] // x.shape[2], size[1] // x.shape[3]))


#: Each operator, what it is in tydiff, and the fewest of its cases that must run.
OPERATORS = {
    "Conv": (conv, 6),
    "ConvTranspose": (conv_transpose, 8),
    "MaxPool": (max_pool, 10),
    "AveragePool": (average_pool, 7),
    "GlobalAveragePool": (functools.partial(global_pool, nn.GlobalAvgPool2d()), 2),
    "GlobalMaxPool": (functools.partial(global_pool, nn.GlobalMaxPool2d()), 3),
    "Resize": (lambda x, *more, **options: resize(x, more[-1], **options), 5),
    "Upsample": (resize, 1),
    "Einsum": (lambda *tensors, equation: einsum(equation.decode(), *tensors), 6),
}


@pytest.mark.parametrize("operator", OPERATORS)
def test_the_cases_of(dev, operator):
    run, fewest = OPERATORS[operator]
    outcomes = collections.Counter()
    for case, options in cases(operator, operator.lower()):
        inputs, (expected, *_) = case.data_sets[0]
        try:
            only(expected.dtype.name != "bfloat16", "bfloat16")
            y = run(*(tensor(dev, array) for array in inputs), **options).numpy()
        except NotOffered as reason:
            outcomes[str(reason)] += 1
        else:
            np.testing.assert_allclose(y, expected, rtol=1e-3, atol=1e-6, err_msg=case.name, strict=True)
            outcomes["passed"] += 1
    assert outcomes["passed"] >= fewest, outcomes
