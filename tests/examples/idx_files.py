"""A small, learnable data set in the files and the format of MNIST."""

import struct

import numpy as np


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
