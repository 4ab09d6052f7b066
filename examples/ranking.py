"""Trains a ranker through sort and topk: who, in a list of 20 people, sees a doctor most often?

The data is the RAND Health Insurance Experiment, which statsmodels ships. The baseline ranks by the one feature that
does best on the training set.
"""

import argparse
import importlib
import sys
from typing import Generic, Literal, TypeAlias, TypeVar

from tqdm import trange

from tydiff import Const, Cpu, Cuda, Device, DeviceError, Dim, NoneTape, Tensor, f32, nn, optim


# fmt: off
class Records(Dim): ...                  # one year of one person
class Profiles(Dim): ...
class Part(Dim): ...                     # the records for training, or those held out
class Lists(Dim): ...
class Items(Const[Literal[20]]): ...
class Top(Const[Literal[5]]): ...
class Features(Const[Literal[9]]): ...
class Hidden(Const[Literal[32]]): ...
# fmt: on


K = TypeVar("K", bound=Dim)
D = TypeVar("D", bound=Device)
T = TypeVar("T")

PerItem: TypeAlias = Tensor[tuple[Lists, Items], f32, D, T]
Described: TypeAlias = Tensor[tuple[Lists, Items, Features], f32, D, T]


class People(Generic[D]):
    """Some of the records, from which lists are drawn."""

    def __init__(self, features: Tensor[tuple[Part, Features], f32, D], visits: Tensor[tuple[Part], f32, D]) -> None:
        self.features, self.visits = features, visits

    def draw(self, lists: Lists) -> tuple[Described[D, NoneTape], PerItem[D, NoneTape]]:
        rows = self.visits.device.sample_indices((lists, Items()), self.visits.shape[0])
        return self.features.gather(rows), self.visits.gather(rows)


def load(dev: D) -> tuple[People[D], People[D], list[str]]:
    """The records for training, those held out, and the features' names."""
    table = importlib.import_module("statsmodels.datasets.randhie").load_pandas()  # it ships no types
    records = Records(len(table.endog))
    raw, visits = dev.tensor(table.exog, (records, Features())), dev.tensor(table.endog, (records,))
    # A person has a record for each year, so equal rows of features must fall on the same side.
    _, _, profile, counts = raw.unique_all(Profiles, 0)
    held = (dev.sample_uniform(counts.shape) < 0.25).gather(profile)
    features = raw.standardize(0)
    parts = (~held).nonzero(Part), held.nonzero(Part)
    train, test = (People(features.gather(rows), visits.gather(rows)) for rows in parts)
    return train, test, list(table.exog.columns)


class Ranker(nn.Module, Generic[D]):
    def __init__(self, dev: D) -> None:
        self.body = nn.Linear(dev, Features(), Hidden()) >> nn.Tanh()
        self.head = nn.Parameter(dev.sample_normal((Hidden(),)) / Hidden() ** 0.5)

    def __call__(self, x: Described[D, T]) -> PerItem[D, T]:
        return self.body(x) @ self.head


def ndcg(gains: Tensor[tuple[Lists, K], f32, D, T], visits: PerItem[D, NoneTape]) -> Tensor[tuple[()], f32, D, T]:
    """What the first K places gain, later ones counting less, as a share of what the best order would."""
    places = gains.shape[1]
    discounts = 1 / (visits.device.arange(places).astype(f32) + 2).log()
    return (gains @ discounts / (visits.topk(places)[0] @ discounts).maximum(1e-6)).mean()


def soft_ndcg(
    ranked: Tensor[tuple[Lists, K], f32, D, T], scores: PerItem[D, T], visits: PerItem[D, NoneTape]
) -> Tensor[tuple[()], f32, D, T]:
    """NDCG with a gradient: each place goes to all the items, by how near they score to the one that holds it.

    This relaxation is known as SoftSort. The gradient flows back through `ranked` as well as `scores`.
    """
    places = ranked.shape[1]
    shares = (-(ranked.broadcast(Items(), 2) - scores.broadcast(places, 1)).abs()).softmax(2)
    return ndcg((shares * visits.broadcast(places, 1)).sum(2), visits)


def evaluate(scores: PerItem[D, NoneTape], visits: PerItem[D, NoneTape]) -> float:
    _, best = scores.topk(Top())  # an Index[Items], which fits no other axis
    return ndcg(visits.gather_elements(best), visits).item()


def fit(dev: D, train: People[D], steps: int) -> Ranker[D]:
    model = Ranker(dev)
    opt = optim.AdamW(model, lr=1e-2, weight_decay=0.3, schedule=optim.Cosine(steps))
    for _ in (progress := trange(steps, unit="step")):
        x, visits = train.draw(Lists(64))
        scores = model(x.leaky_trace())
        whole = soft_ndcg(scores.sort(descending=True), scores, visits)
        front = soft_ndcg(scores.topk(Top())[0], scores, visits)
        opt.step((-whole - front).backward())
        progress.set_postfix(soft_ndcg=front.item(), refresh=False)
    return model


def best_feature(train: People[D]) -> tuple[int, int]:
    """The column, and the sign, that rank the training set best."""
    x, visits = train.draw(Lists(2000))
    quality = {(i, sign): evaluate(sign * x[:, :, i], visits) for i in range(Features()) for sign in (1, -1)}
    return max(quality, key=quality.__getitem__)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.steps < 1 or args.seed < 0:
        parser.error("--steps must be 1 or more, and --seed 0 or more")
    try:
        dev: Device = Cuda(seed=args.seed) if args.device == "cuda" else Cpu(seed=args.seed)
    except DeviceError as error:
        sys.exit(f"DeviceError: {error}")

    train, test, names = load(dev)
    x, visits = test.draw(Lists(5000))
    column, sign = best_feature(train)
    model = fit(dev, train, args.steps)
    print(f"held-out NDCG@{Top()}, on {len(x)} lists drawn from {len(test.visits)} records")
    print(f"  {evaluate(dev.sample_uniform(visits.shape), visits):.3f}  a random order")
    print(f"  {evaluate(sign * x[:, :, column], visits):.3f}  the best single feature, {names[column]}")
    print(f"  {evaluate(model(x), visits):.3f}  the ranker")


if __name__ == "__main__":
    main()
