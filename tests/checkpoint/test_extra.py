"""The user's JSON data."""

from __future__ import annotations

import math
from typing import Literal, NewType, NotRequired, TypedDict

import numpy as np
import pytest

import tydiff
from tests.checkpoint.samples import Net, refusal

Epoch = NewType("Epoch", int)


class Score(TypedDict):
    best: float | None
    goal: Literal["min", "max"]


class Progress(TypedDict):
    epoch: Epoch
    random_state: dict[str, str]
    scores: list[Score]
    note: NotRequired[str]
    options: NotRequired[tydiff.Json]


@pytest.mark.parametrize(
    "extra", [None, 0, False, "", {}, [], {"a": [1, 0.1, -0.0, None, {"é\0\udcff": 2**128}], "best": math.inf}]
)
def test_it_comes_back_exactly(cpu, path, extra):
    tydiff.save(path, Net(cpu), extra=extra)
    assert repr(tydiff.load(path, Net(cpu))) == repr(extra)


def test_tuples_dims_and_numpy_scalars_become_plain(cpu, path):
    tydiff.save(path, Net(cpu), extra=(np.float32(0.5), np.int64(3), np.True_, tydiff.Dim(4), math.nan))
    assert repr(tydiff.load(path, Net(cpu))) == "[0.5, 3, True, 4, nan]"


def test_what_would_not_come_back_is_refused_and_the_old_file_stays(cpu, path):
    tydiff.save(path, Net(cpu), extra="old")
    loop = []
    loop.append(loop)
    for extra, cause in [
        ({"a": {1: 2}}, r"extra\['a'\] has the key 1"),
        ([cpu.ones(())], r"extra\[0\] is a Tensor.*tolist"),
        ({"a": {1}}, "is a set"),
        (loop, "holds itself"),
        (10**5000, "digits"),
        ("x" * 2**25, "over the limit"),
    ]:
        with pytest.raises(tydiff.CheckpointError, match=cause):
            tydiff.save(path, Net(cpu), extra=extra)
    assert tydiff.load(path, Net(cpu)) == "old"


def test_a_declared_type_is_checked_before_anything_changes(cpu, path):
    good = Progress(epoch=1, random_state=cpu.random_state, scores=[Score(best=1, goal="min")], options=[{}])
    tydiff.save(path, Net(cpu), extra=good)
    assert tydiff.load(path, Net(cpu), extra_type=Progress) == good
    tydiff.save(path, Net(cpu), extra={"epoch": True, "scores": [{"best": "1", "goal": "low"}], "note": None})
    wrong = [line.split(" is ")[0].strip() for line in refusal(path, Net(cpu), extra_type=Progress).splitlines()[1:-1]]
    assert wrong == [
        *("extra['epoch']", "extra['random_state']"),
        *("extra['scores'][0]['best']", "extra['scores'][0]['goal']", "extra['note']"),
    ]
    tydiff.save(path, Net(cpu))
    assert "extra is None, not of the type Progress" in refusal(path, Net(cpu), extra_type=Progress)
    tydiff.save(path, Net(cpu), extra={"a": 1, "b": 1.5})
    assert "extra['b'] is 1.5, not of the type int" in refusal(path, Net(cpu), extra_type=dict[str, int])
