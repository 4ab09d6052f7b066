"""examples/ranking.py, in a short run on its real data."""

import math

import pytest

from tests.examples.running import example, printed_scores, run
from tydiff import Cpu, grad


def test_the_ranker_beats_the_best_feature(capsys):
    run("ranking", "--steps", 200)
    found = printed_scores(capsys.readouterr().out)
    assert found["the ranker"] > found["the best single feature"] + 0.01 > found["a random order"] + 0.1


def test_no_held_out_record_has_a_twin_in_the_training_set():
    train, test, _ = example("ranking").load(Cpu(seed=0))
    assert len(train.visits) + len(test.visits) == 20190
    assert not set(map(tuple, train.features.tolist())) & set(map(tuple, test.features.tolist()))


def test_ndcg_and_its_soft_form(dev):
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
