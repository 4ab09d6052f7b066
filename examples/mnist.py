"""Trains a classifier on scikit-learn's digits, or with --data on MNIST-format files."""

from typing import Generic, Literal, TypeVar

from image_data import Split
from image_task import read_task
from tqdm import trange

from tydiff import Const, Device, Dim, Tensor, data, f32, i64, losses, nn, optim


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
        for x, y in data.batches((images, labels), Batch(128)):
            logits = model(x.leaky_trace())  # tracing x starts the tape
            loss = losses.cross_entropy(logits, y, label_smoothing=0.1)
            opt.step(loss.backward())
            curve.append(loss.item())
        progress.set_postfix(loss=curve[-1])
    return model, curve


def main() -> None:
    task = read_task(__doc__, "mnist.png", digit_epochs=40, file_epochs=5)
    model, curve = fit(task.dev, task.train, task.epochs)
    task.report(curve, model(flatten(task.dev, task.test)).argmax().numpy())


if __name__ == "__main__":
    main()
