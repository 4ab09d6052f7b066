"""examples/graph.py, in a short run on its real data."""

from tests.examples.running import example, printed_scores, run
from tydiff import Cpu


def test_messages_beat_the_same_network_without_them(capsys):
    run("graph", "--epochs", 40)
    found = printed_scores(capsys.readouterr().out)
    assert found["the network"] > max(90, found["the network with no messages"] + 4)
    assert found["label propagation"] > 90


def test_the_graph_has_five_labels_a_class_and_holds_out_the_rest():
    graph = example("graph").load(Cpu(seed=0), per_class=5)
    assert graph.labels.gather(graph.labelled).bincount().tolist() == [5] * 10
    assert sorted(graph.labelled.tolist() + graph.held_out.tolist()) == list(range(1797))
    assert set(graph.target.bincount().tolist()) == {10}
