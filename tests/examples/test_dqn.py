"""examples/dqn.py."""

import copy
import re

import numpy as np
import pytest

from tests.examples.running import example, run
from tests.support import need
from tydiff import optim


@pytest.fixture(autouse=True)
def _gymnasium():
    need("gymnasium")


def test_a_short_run_balances_far_longer_than_chance(capsys):
    run("dqn", "--steps", 5000, "--episodes", 5)
    output = capsys.readouterr()
    assert float(re.search(r"mean return: ([\d.]+)", output.out)[1]) > 70  # random pushes last about 22 steps
    assert "step/s" in output.err


@pytest.mark.parametrize("fell", [False, True])
def test_a_value_moves_to_the_reward_and_the_targets_estimate(dev, fell):
    dqn, state = example("dqn"), np.ones(4, np.float32)
    replay, online = dqn.Replay(1), dqn.QNetwork(dev)
    for reward in (9.0, 0.5):  # the second replaces the first
        replay.add(state, 1, reward, -state, fell)
    target = copy.deepcopy(online).freeze()
    target.head.weight.assign(target.head.weight.zeros_like())
    target.head.bias.assign(target.head.bias.ones_like())
    seen, opt = replay.sample(dev, dqn.Batch(1)), optim.Sgd(online, lr=0.05)
    for _ in range(25):
        dqn.learn(online, target, opt, seen)
    assert online(seen.before).tolist()[0][1] == pytest.approx(0.5 if fell else 0.5 + dqn.DISCOUNT, abs=0.02)
