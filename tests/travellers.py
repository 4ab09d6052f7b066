"""What test_pickling.py sends to another process, which must be able to import it."""

from typing import Literal

from tydiff import Const, Dim, nn


class Rows(Dim): ...


class Three(Const[Literal[3]]): ...


class Tied(nn.Module):
    def __init__(self, dev):
        self.first, self.second = nn.Linear(dev, Three(), Three()), nn.Linear(dev, Three(), Three()).eval()
        self.second.weight = self.first.weight
        self.first.bias.freeze()
        self.between = nn.BatchNorm1d(dev, Three()) >> nn.Tanh()

    def __call__(self, x):
        return self.second(self.between(self.first(x)))


def step(model, opt, x):
    scores = model(x.leaky_trace())
    opt.step((scores - x).square().mean().backward())
    return model, scores.argmax()
