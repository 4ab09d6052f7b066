"""examples/mnist.py, and the image loader beside it."""

import gzip
import importlib
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


@pytest.fixture
def run(example, monkeypatch, tmp_path):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["mnist.py", "--out", str(tmp_path / "out.png"), *map(str, arguments)])
        example("mnist").main()

    return run


def idx(array):
    array = np.asarray(array, np.uint8)
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


def bars(count):
    """Noisy 5 × 10 images, in which the bright column is the label."""
    rng = np.random.default_rng(count)
    images, labels = rng.integers(0, 60, (count, 5, 10)), rng.integers(0, 10, count)
    images[np.arange(count), :, labels] = 255
    return images, labels


def write(folder, joint="-", suffix="", pack=bytes):
    for prefix, count in (("train", 300), ("t10k", 40)):
        images, labels = bars(count)
        (folder / f"{prefix}-images{joint}idx3-ubyte{suffix}").write_bytes(pack(idx(images)))
        (folder / f"{prefix}-labels{joint}idx1-ubyte{suffix}").write_bytes(pack(idx(labels)))


def accuracy(output):
    return float(re.search(r"held-out accuracy: ([\d.]+)%", output)[1])


def test_with_no_arguments_it_learns_the_digits(tmp_path):
    done = subprocess.run([sys.executable, EXAMPLES / "mnist.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert accuracy(done.stdout) >= 96
    assert "100%" in done.stderr
    assert (tmp_path / "mnist.png").read_bytes().startswith(b"\x89PNG")


def test_it_learns_idx_files_of_any_image_size(run, tmp_path, capsys):
    write(tmp_path)
    run("--data", tmp_path, "--epochs", 10, "--seed", 3)
    assert accuracy(capsys.readouterr().out) == 100


@pytest.mark.parametrize("joint", "-.")
@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_gzip_is_told_by_content_under_every_usual_name(example, tmp_path, joint, suffix, pack):
    write(tmp_path, joint, suffix, pack)
    for split, count in zip(example("image_data").load(tmp_path), (300, 40)):
        images, labels = bars(count)
        np.testing.assert_allclose(split.images, images / 255, rtol=1e-6)
        np.testing.assert_array_equal(split.labels, labels)


def test_digits_are_held_out(example):
    train, test = example("image_data").load(None)
    assert len(train.labels) + len(test.labels) == 1797
    assert not {image.tobytes() for image in train.images} & {image.tobytes() for image in test.images}


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        (LABELS, None, "no such file"),
        (IMAGES, lambda data: b"", "cut short"),
        (IMAGES, lambda data: data[:10], "cut short"),
        (IMAGES, lambda data: data[:-1], "cut short"),
        (IMAGES, lambda data: data + b"\0", "too long"),
        (IMAGES, lambda data: gzip.compress(data)[:200], "gzip stream is cut short"),
        (IMAGES, lambda data: gzip.compress(data)[:-8] + bytes(8), "gzip stream is corrupt"),
        (IMAGES, lambda data: gzip.compress(data)[:10] + b"\xff" * 50, "gzip stream is corrupt"),
        (IMAGES, lambda data: b"<html>Not Found</html>", "magic number"),
        (IMAGES, lambda data: idx(np.zeros(300)), "magic number"),
        (IMAGES, lambda data: idx(np.zeros((0, 5, 10))), "no data"),
        (LABELS, lambda data: idx(np.zeros(299)), "299 labels for the 300 images"),
        (LABELS, lambda data: data[:-1] + b"\x0a", "label 10 is out of range"),
        ("t10k-images-idx3-ubyte", lambda data: idx(np.zeros((40, 10, 5))), "images of size (10, 5)"),
    ],
)
def test_a_bad_file_gets_one_line_with_the_file_cause_and_fix(run, tmp_path, name, damage, cause):
    write(tmp_path)
    path = tmp_path / name
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(SystemExit) as stop:
        run("--data", tmp_path)
    assert re.fullmatch(rf"DataError: {re.escape(str(path))}: .*{re.escape(cause)}.*; .+", stop.value.code)


def test_a_missing_folder_is_named(run, tmp_path):
    with pytest.raises(SystemExit, match="absent: no such folder; "):
        run("--data", tmp_path / "absent")


@pytest.mark.parametrize("arguments", [("--epochs", 0), ("--seed", -1), ("--out", "absent/a.png"), ("--out", "a.txt")])
def test_bad_options_are_refused_before_training(run, capsys, arguments):
    with pytest.raises(SystemExit):
        run(*arguments)
    assert arguments[0] in capsys.readouterr().err.splitlines()[-1]
