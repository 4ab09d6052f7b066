"""Trains a classifier on scikit-learn's digits, or with --data on MNIST-format files."""

import argparse
import sys
from pathlib import Path
from typing import Generic, Literal, TypeVar

from image_data import DataError, Split, load
from pictures import save_picture
from tqdm import trange
from tydiff.data import batches

from tydiff import Const, Cpu, Cuda, Device, DeviceError, Dim, Tensor, f32, i64, losses, nn, optim


# fmt: off
class Images(Dim): ...                   # a Dim's size is known at run time: Batch(128)
class Batch(Dim): ...
class Pixels(Dim): ...
class Wide(Const[Literal[512]]): ...     # a Const's is part of its type: Wide() == 512
class Narrow(Const[Literal[128]]): ...
class Classes(Const[Literal[10]]): ...
# fmt: on


B = TypeVar("B", bound=Dim)
D = TypeVar("D", bound=Device)
T = TypeVar("T")  # the tape: the same code trains and predicts


class Mlp(nn.Module, Generic[D]):
    def __init__(self, dev: D, pixels: Pixels) -> None:
        self.body = nn.Linear(dev, pixels, Wide()) >> nn.ReLU() >> nn.Linear(dev, Wide(), Narrow()) >> nn.ReLU()
        self.head = nn.Linear(dev, Narrow(), Classes())

    def __call__(self, x: Tensor[tuple[B, Pixels], f32, D, T]) -> Tensor[tuple[B, Classes], f32, D, T]:
        return self.head(self.body(x))


def flatten(dev: D, split: Split) -> Tensor[tuple[Images, Pixels], f32, D]:
    count, height, width = split.images.shape
    return dev.tensor(split.images.reshape(count, -1), (Images(count), Pixels(height * width)))


def fit(dev: D, train: Split, epochs: int) -> tuple[Mlp[D], list[float]]:
    images = flatten(dev, train)
    count, pixels = images.shape
    labels = dev.tensor(train.labels, (count,), i64).as_index(Classes())
    model = Mlp(dev, pixels)
    opt = optim.Adam(model, lr=1e-3)
    curve: list[float] = []
    for _ in (progress := trange(epochs, unit="epoch")):
        for x, y in batches((images, labels), Batch(128)):
            loss = losses.cross_entropy(model(x.leaky_trace()), y)  # tracing x starts the tape
            opt.step(loss.backward())
            curve.append(loss.item())
        progress.set_postfix(loss=curve[-1])
    return model, curve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help="a folder of four IDX files, gzipped or not")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--epochs", type=int, help="default: 40 on the digits, 5 with --data")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("mnist.png"), help="the picture (default: %(default)s)")
    args = parser.parse_args()
    epochs = args.epochs if args.epochs is not None else 5 if args.data else 40
    if epochs < 1 or args.seed < 0:
        parser.error("--epochs must be 1 or more, and --seed 0 or more")
    if args.out.suffix not in (".png", ".svg", ".pdf") or not args.out.parent.is_dir():
        parser.error(f"--out: can't write {args.out}; name a .png, .svg or .pdf file in a folder that exists")
    try:
        dev: Device = Cuda(seed=args.seed) if args.device == "cuda" else Cpu(seed=args.seed)
        train, test = load(args.data)
    except (DataError, DeviceError) as error:
        sys.exit(f"{type(error).__name__}: {error}")

    model, curve = fit(dev, train, epochs)
    guesses = model(flatten(dev, test)).argmax().numpy()
    print(f"held-out accuracy: {(guesses == test.labels).mean():.2%} of {len(guesses)} images")
    save_picture(args.out, curve, test, guesses)
    print(f"saved the loss curve and some predictions to {args.out}")


if __name__ == "__main__":
    main()
