"""examples/ranking.py and examples/graph.py, in short runs on their real data."""

import importlib
import math
import re
import sys
from pathlib import Path

import pytest

from tydiff import Cpu, Cuda, grad


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return importlib.import_module


@pytest.fixture
def run(example, monkeypatch, capsys):
    def run(name, *arguments):
        """The scores that an example prints, by what they are of."""
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        example(name).main()
        return {
            what: float(score) for score, what in re.findall(r"(?m)^  ([\d.]+)%?  ([^,\n]+)", capsys.readouterr().out)
        }

    return run


def test_the_ranker_beats_the_best_feature(run):
    scores = run("ranking", "--steps", 200)
    assert scores["the ranker"] > scores["the best single feature"] + 0.01 > scores["a random order"] + 0.1


def test_no_held_out_record_has_a_twin_in_the_training_set(example):
    train, test, _ = example("ranking").load(Cpu(seed=0))
    assert len(train.visits) + len(test.visits) == 20190
    assert not set(map(tuple, train.features.tolist())) & set(map(tuple, test.features.tolist()))


def test_ndcg_and_its_soft_form(example, dev):
    ranking = example("ranking")
    shape = (ranking.Lists(1), ranking.Items())
    visits, scores = dev.tensor([[0, 3, 1] + [0] * 17], shape), dev.tensor([range(0, -2000, -100)], shape)
    expected = (3 / math.log2(3) + 1 / 2) / (3 + 1 / math.log2(3))
    assert ranking.evaluate(scores, visits) == pytest.approx(expected)

    def soft(scores):
        return ranking.soft_ndcg(scores.topk(ranking.Top())[0], scores, visits)

    assert soft(scores).item() == pytest.approx(expected)
    first, second, *_ = grad(soft, scores / 100).tolist()[0]
    assert first < 0 < second


def test_messages_beat_the_same_network_without_them(run):
    scores = run("graph", "--epochs", 40)
    assert scores["the network"] > max(90, scores["the network with no messages"] + 4)
    assert scores["label propagation"] > 90


def test_the_graph_has_five_labels_a_class_and_holds_out_the_rest(example):
    graph = example("graph").load(Cpu(seed=0), per_class=5)
    assert graph.labels.gather(graph.labelled).bincount().tolist() == [5] * 10
    assert sorted(graph.labelled.tolist() + graph.held_out.tolist()) == list(range(1797))
    assert set(graph.target.bincount().tolist()) == {10}


@pytest.mark.parametrize(("name", "option"), [("ranking", "--steps"), ("graph", "--epochs"), ("graph", "--seed")])
def test_a_bad_option_is_refused(run, capsys, name, option):
    with pytest.raises(SystemExit):
        run(name, option, -1)
    assert option in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("name", ["ranking", "graph"])
def test_a_missing_gpu_gets_one_line(run, name):
    if Cuda.is_available():
        pytest.skip("there is a GPU")
    with pytest.raises(SystemExit, match=r"^DeviceError: "):
        run(name, "--device", "cuda")
