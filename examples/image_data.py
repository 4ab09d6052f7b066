"""Labelled images for the examples: scikit-learn's digits, or a folder of MNIST-format (IDX) files."""

import gzip
import importlib
import math
import struct
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

CLASSES = 10


class DataError(Exception):
    """A data file is missing or damaged. The message names the file, the cause and the fix."""


class Split(NamedTuple):
    images: NDArray[np.float32]  # (count, height, width), from 0 to 1
    labels: NDArray[np.int64]  # (count,), from 0 to 9


def load(folder: Path | None) -> tuple[Split, Split]:
    """The training and held-out images in `folder`; with none, the 8 × 8 digits."""
    if folder is None:
        return _digits()
    if not folder.is_dir():
        raise DataError(f"{folder}: no such folder; give the folder that holds train-images-idx3-ubyte and its kin")
    train = _split(folder, "train")
    return train, _split(folder, "t10k", train.images.shape[1:])


def _digits() -> tuple[Split, Split]:
    digits = importlib.import_module("sklearn.datasets").load_digits()  # slow to import, and it ships no types
    images = np.asarray(digits.images, np.float32) / np.float32(16)
    labels = np.asarray(digits.target, np.int64)
    held = np.random.default_rng(0).permutation(len(labels)) < len(labels) // 5
    return Split(images[~held], labels[~held]), Split(images[held], labels[held])


def _split(folder: Path, prefix: str, size: tuple[int, ...] | None = None) -> Split:
    image_file, label_file = _find(folder, f"{prefix}-images", 3), _find(folder, f"{prefix}-labels", 1)
    images, labels = _read_idx(image_file, 3), _read_idx(label_file, 1)
    same_set = "take all four files from one data set"
    if len(images) != len(labels):
        raise DataError(
            f"{label_file}: {len(labels)} labels for the {len(images)} images of {image_file.name}; {same_set}"
        )
    if size is not None and images.shape[1:] != size:
        raise DataError(
            f"{image_file}: images of size {images.shape[1:]}, but the training ones are {size}; {same_set}"
        )
    if labels.max() >= CLASSES:
        raise DataError(
            f"{label_file}: label {labels.max()} is out of range; use a data set with labels 0 to {CLASSES - 1}"
        )
    return Split(images.astype(np.float32) / np.float32(255), labels.astype(np.int64))


def _find(folder: Path, stem: str, rank: int) -> Path:
    paths = [folder / f"{stem}{joint}idx{rank}-ubyte{suffix}" for joint in "-." for suffix in ("", ".gz")]
    for path in paths:
        if path.is_file():
            return path
    raise DataError(
        f"{paths[0]}: no such file, with or without .gz; put all four of the data set's files in that folder"
    )


def _read_idx(path: Path, rank: int) -> NDArray[np.uint8]:
    """An IDX file of bytes: a magic number that ends in the rank, a big-endian size for each axis, then the data."""
    again = "download it again"
    try:
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
    except EOFError:
        raise DataError(f"{path}: the gzip stream is cut short; {again}") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise DataError(f"{path}: the gzip stream is corrupt ({error}); {again}") from None
    except OSError as error:
        raise DataError(f"{path}: can't be read ({error.strerror}); check its permissions") from None

    magic, start = bytes([0, 0, 8, rank]), 4 + 4 * rank
    if not magic.startswith(data[:4]):
        kind = "images" if rank == 3 else "labels"
        raise DataError(
            f"{path}: the magic number is 0x{data[:4].hex()}, not 0x{magic.hex()}; put an IDX file of {kind} there"
        )
    if len(data) < start:
        raise DataError(f"{path}: cut short at {len(data)} bytes, inside its {start}-byte header; {again}")
    shape = struct.unpack(f">{rank}I", data[4:start])
    found, promised = len(data) - start, math.prod(shape)
    if found != promised:
        cause = "cut short" if found < promised else "too long"
        raise DataError(f"{path}: {cause}, with {found} bytes of data where its header promises {promised}; {again}")
    if promised == 0:
        raise DataError(f"{path}: holds no data, as its shape is {shape}; use a data set with at least one image")
    return np.frombuffer(data, np.uint8, offset=start).reshape(shape)
