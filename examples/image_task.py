"""What the image classifiers share: the command line, and the report at the end."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from image_data import DataError, Split, load
from numpy.typing import NDArray
from pictures import save_picture

from tydiff import Cpu, Cuda, Device, DeviceError


class Task(NamedTuple):
    dev: Device
    train: Split
    test: Split
    epochs: int
    picture: Path

    def report(self, curve: Sequence[float], guesses: NDArray[np.int64]) -> None:
        print(f"held-out accuracy: {(guesses == self.test.labels).mean():.2%} of {len(guesses)} images")
        save_picture(self.picture, curve, self.test, guesses)
        print(f"saved the loss curve and some predictions to {self.picture}")


def read_task(description: str | None, picture: str, digit_epochs: int, file_epochs: int) -> Task:
    """Reads the command line and loads the data, or exits with one line that says what is wrong."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, metavar="DIR", help="a folder of four IDX files, gzipped or not")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--epochs", type=int, help=f"default: {digit_epochs} on the digits, {file_epochs} with --data")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path(picture), help="the picture (default: %(default)s)")
    args = parser.parse_args()
    epochs = args.epochs if args.epochs is not None else file_epochs if args.data else digit_epochs
    if epochs < 1 or args.seed < 0:
        parser.error("--epochs must be 1 or more, and --seed 0 or more")
    if args.out.suffix not in (".png", ".svg", ".pdf") or not args.out.parent.is_dir() or args.out.is_dir():
        parser.error(f"--out: can't write {args.out}; name a .png, .svg or .pdf file in a folder that exists")
    try:
        dev = Cuda(seed=args.seed) if args.device == "cuda" else Cpu(seed=args.seed)
        return Task(dev, *load(args.data), epochs, args.out)
    except (DataError, DeviceError) as error:
        sys.exit(f"{type(error).__name__}: {error}")
