"""ONNX's own cases for ordering, indexing and cross entropy."""

import numpy as np
import pytest

from tests.ops.onnx_cases import cases
from tests.ops.values import Kinds, tensor
from tydiff import concat, i64, losses

REDUCTIONS = {b"none": "assign", b"add": "add", b"mul": "mul", b"max": "max", b"min": "min"}


def top_k(x, k, axis=-1, largest=1, sorted=1):
    return x.topk(k.item(), axis, largest=bool(largest))


def unique(x, axis=None, sorted=1):
    values, firsts, inverse, counts = x.unique_all(Kinds, axis)
    if sorted:  # tydiff keeps the order of first occurrence, so sort that
        ordered = values.sort_slices(axis or 0)
        order = concat((values, ordered), axis or 0).unique_all(Kinds, axis or 0)[2][len(firsts) :]
        values, firsts, counts = ordered, firsts.gather(order), counts.gather(order)
        inverse = order.argsort().gather(inverse.astype(i64))
    return values, firsts, inverse.flatten(), counts


def gather_nd(x, indices, batch_dims=0):
    if batch_dims:  # the place in the batch is one more coordinate
        assert batch_dims == 1
        first = indices[..., :1]
        places = x.device.arange(len(x)).astype(indices.dtype).broadcast_like(first, tuple(range(1, first.ndim)))
        indices = concat((places, indices), -1)
    return (x.gather_nd(indices.astype(i64)),)


def scatter_elements(x, indices, updates, axis=0, reduction=b"none"):
    return (x.scatter_elements(indices, updates, axis, op=REDUCTIONS[reduction]),)


def scatter_nd(x, indices, updates, reduction=b"none"):
    return (x.scatter_nd(indices.astype(i64), updates, op=REDUCTIONS[reduction]),)


def cross_entropy(scores, labels, weight=None, reduction=b"mean", ignore_index=None):
    logits = scores.permute(0, *range(2, scores.ndim), 1)
    loss = losses.cross_entropy(logits, labels, weight=weight, reduction=reduction.decode(), ignore_index=ignore_index)
    return loss, scores.log_softmax(1)


#: Each operator, ONNX's module of its cases, and what it is in tydiff.
OPERATORS = {
    "TopK": ("topk", top_k),
    "Unique": ("unique", unique),
    "Where": ("where", lambda cond, a, b: (cond.choose(a, b),)),
    "Gather": ("gather", lambda x, indices, axis=0: (x.gather(indices, axis),)),
    "GatherElements": ("gatherelements", lambda x, indices, axis=0: (x.gather_elements(indices, axis),)),
    "GatherND": ("gathernd", gather_nd),
    "ScatterElements": ("scatterelements", scatter_elements),
    "ScatterND": ("scatternd", scatter_nd),
    "SoftmaxCrossEntropyLoss": ("softmax_cross_entropy_loss", cross_entropy),
}

NOT_OFFERED = {
    "test_scatter_elements_mean": "no scatter takes the mean; segment_mean does",
    "test_scatter_elements_mean_integer": "no scatter takes the mean",
    "test_scatternd_mean": "no scatter takes the mean",
    "test_scatternd_mean_integer": "no scatter takes the mean",
    "test_unique_bfloat16_sorted_without_axis": "there is no bfloat16",
}


@pytest.mark.parametrize("operator", OPERATORS)
def test_the_cases_of(dev, operator):
    module, run = OPERATORS[operator]
    offered = [(case, attributes) for case, attributes in cases(operator, module) if case.name not in NOT_OFFERED]
    assert len(offered) >= 2
    for case, attributes in offered:
        for inputs, outputs in case.data_sets:
            results = run(*(tensor(dev, array) for array in inputs), **attributes)
            for got, expected in zip(results, outputs):
                np.testing.assert_allclose(got.numpy(), expected, case.rtol, case.atol, err_msg=case.name, strict=True)
