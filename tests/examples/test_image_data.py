"""examples/image_data.py. Its messages are read as a user of examples/mnist.py meets them."""

import gzip
import re

import numpy as np
import pytest

from tests.examples.idx_files import bars, idx, write
from tests.examples.running import example, run

IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


@pytest.mark.parametrize("joint", "-.")
@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_gzip_is_told_by_content_under_every_usual_name(tmp_path, joint, suffix, pack):
    write(tmp_path, joint, suffix, pack)
    for split, count in zip(example("image_data").load(tmp_path), (300, 40)):
        images, labels = bars(count)
        np.testing.assert_allclose(split.images, images / 255, rtol=1e-6)
        np.testing.assert_array_equal(split.labels, labels)


def test_digits_are_held_out():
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
def test_a_bad_file_gets_one_line_with_the_file_cause_and_fix(tmp_path, name, damage, cause):
    write(tmp_path)
    path = tmp_path / name
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(SystemExit) as stop:
        run("mnist", "--data", tmp_path)
    assert re.fullmatch(rf"DataError: {re.escape(str(path))}: .*{re.escape(cause)}.*; .+", stop.value.code)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(SystemExit, match="absent: no such folder; "):
        run("mnist", "--data", tmp_path / "absent")
