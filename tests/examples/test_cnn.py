"""A short run of examples/cnn.py. tests/typing/test_image_examples.py changes its kernel."""

import importlib
import sys

import pytest

from tests.examples.test_mnist import EXAMPLES, accuracy, write


@pytest.mark.parametrize("from_files", [False, True])
def test_it_learns_the_digits_and_files_of_any_image_size(from_files, monkeypatch, tmp_path, capsys):
    write(tmp_path)
    arguments = ["--data", str(tmp_path), "--epochs", "4"] if from_files else ["--epochs", "2"]
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["cnn.py", *arguments])
    importlib.import_module("cnn").main()
    output = capsys.readouterr()
    assert accuracy(output.out) >= 85
    assert "100%" in output.err
    assert (tmp_path / "cnn.png").read_bytes().startswith(b"\x89PNG")
