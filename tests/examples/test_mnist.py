"""examples/mnist.py."""

import subprocess
import sys

from tests.examples.idx_files import write
from tests.examples.running import EXAMPLES, accuracy, run


def test_with_no_arguments_it_learns_the_digits(tmp_path):
    done = subprocess.run([sys.executable, EXAMPLES / "mnist.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert accuracy(done.stdout) >= 96
    assert "100%" in done.stderr
    assert (tmp_path / "mnist.png").read_bytes().startswith(b"\x89PNG")


def test_it_learns_idx_files_of_any_image_size(tmp_path, capsys):
    write(tmp_path)
    run("mnist", "--out", tmp_path / "out.png", "--data", tmp_path, "--epochs", 10, "--seed", 3)
    assert accuracy(capsys.readouterr().out) == 100
