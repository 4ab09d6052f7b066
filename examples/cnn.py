"""Trains a convolutional network on scikit-learn's digits, or with --data on MNIST-format files."""

from typing import Generic, Literal, TypeVar

import numpy as np
from image_data import Split
from image_task import read_task
from numpy.typing import NDArray
from tqdm import tqdm

from tydiff import Const, Device, Dim, Tensor, concat, data, f32, i64, losses, nn, optim


# fmt: off
class Images(Dim): ...
class Batch(Dim): ...
class Gray(Const[Literal[1]]): ...
class Height(Const[Literal[28]]): ...
class Width(Const[Literal[28]]): ...
class Edges(Const[Literal[16]]): ...
class Parts(Const[Literal[32]]): ...
class Features(Const[Literal[800]]): ...   # Parts × 5 × 5
class Hidden(Const[Literal[128]]): ...
class Classes(Const[Literal[10]]): ...
# fmt: on


B = TypeVar("B", bound=Dim)
D = TypeVar("D", bound=Device)
T = TypeVar("T")


class Cnn(nn.Module, Generic[D]):
    """Change a kernel below, and mypy, with tydiff's plugin, says what `Features` must become."""

    def __init__(self, dev: D) -> None:
        self.edges = nn.Conv2d(dev, Gray(), Edges(), 3) >> nn.MaxPool2d(2) >> nn.ReLU()  # 28 → 26 → 13
        self.parts = nn.Conv2d(dev, Edges(), Parts(), 3) >> nn.MaxPool2d(2) >> nn.ReLU()  # 13 → 11 → 5
        self.head = (
            nn.Flatten() >> nn.Linear(dev, Features(), Hidden()) >> nn.ReLU() >> nn.Linear(dev, Hidden(), Classes())
        )

    def __call__(self, x: Tensor[tuple[B, Gray, Height, Width], f32, D, T]) -> Tensor[tuple[B, Classes], f32, D, T]:
        return self.head(self.parts(self.edges(x)))


def resized(dev: D, split: Split) -> Tensor[tuple[Images, Gray, Height, Width], f32, D]:
    count, height, width = split.images.shape
    images = dev.tensor(split.images, (Images(count), height, width)).broadcast(Gray(), 1)
    return images.upscale2d(size=(Height(), Width()), mode="bilinear")


def fit(dev: D, train: Split, epochs: int) -> tuple[Cnn[D], list[float]]:
    images = resized(dev, train)
    labels = dev.tensor(train.labels, (images.shape[0],), i64).as_index(Classes())
    batches = data.batches((images, labels), Batch(64))
    model = Cnn(dev)
    opt = optim.Adam(model, lr=4e-3, schedule=optim.Cosine(epochs * len(batches)))
    curve: list[float] = []
    with tqdm(total=epochs * len(batches), unit="step") as progress:
        for _ in range(epochs):
            for x, y in batches:
                loss = losses.cross_entropy(model(x.leaky_trace()), y, label_smoothing=0.1)
                opt.step(loss.backward())
                curve.append(loss.item())
                progress.set_postfix(loss=curve[-1], refresh=False)
                progress.update()
    return model, curve


def predict(dev: D, model: Cnn[D], split: Split) -> NDArray[np.int64]:
    batches = data.batches(resized(dev, split), Batch(256), shuffle=False)
    return concat([model(x).argmax() for x in batches]).numpy()


def main() -> None:
    task = read_task(__doc__, "cnn.png", digit_epochs=10, file_epochs=5)
    model, curve = fit(task.dev, task.train, task.epochs)
    task.report(curve, predict(task.dev, model, task.test))


if __name__ == "__main__":
    main()
