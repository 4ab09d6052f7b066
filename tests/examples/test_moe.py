"""examples/moe.py."""

import re

import numpy as np
import pytest

from tests.examples.running import example, run


def test_it_learns_more_than_the_letters_frequencies(capsys):
    run("moe", "--steps", 50, "--length", 20)
    output = capsys.readouterr()
    loss, baseline = map(float, re.search(r"loss: ([\d.]+) nats a character \(([\d.]+)", output.out).groups())
    assert loss < baseline - 0.4 and "100%" in output.err


@pytest.mark.parametrize("count", [1, 12])
def test_routing_gives_what_running_every_expert_would(dev, count):
    moe = example("moe")
    mixture = moe.Mixture(dev, moe.Experts(4), moe.Top(2))
    x = dev.sample_normal((moe.Batch(1), moe.Seq(count), moe.Width()))
    gates, answers = mixture.router(x).softmax().numpy()[0], [expert(x).numpy()[0] for expert in mixture.experts]
    best = np.argsort(-gates)[:, :2]
    wanted = [sum(gates[token, e] * answers[e][token] for e in best[token]) for token in range(count)]
    mixed, _ = mixture(x.leaky_trace())
    np.testing.assert_allclose(mixed.numpy()[0], wanted, atol=1e-5)
    grads = mixed.sum().backward()
    reached = [all(p in grads for p in expert.parameters().values()) for expert in mixture.experts]
    assert reached == [e in best for e in range(4)] and mixture.router.weight in grads


def test_the_shortest_text_in_any_alphabet(tmp_path, capsys):
    (tmp_path / "text").write_text("αβγ字🙂" * 130, encoding="utf-8")
    run("moe", "--text", tmp_path / "text", "--steps", 2, "--experts", 2, "--top-k", 1, "--length", 5)
    assert re.fullmatch("[αβγ字🙂]{21}", capsys.readouterr().out.splitlines()[-1])


@pytest.mark.parametrize(("content", "cause"), [(None, "No such file"), (b"\xff", "UTF-8"), (b"a" * 649, "needs 650")])
def test_a_bad_text_is_named(tmp_path, content, cause):
    if content:
        (tmp_path / "text").write_bytes(content)
    with pytest.raises(SystemExit, match=cause):
        run("moe", "--text", tmp_path / "text")


def test_more_visits_than_experts_are_refused(capsys):
    with pytest.raises(SystemExit):
        run("moe", "--top-k", 9)
    assert "--top-k must be" in capsys.readouterr().err
