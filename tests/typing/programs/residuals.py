"""A residual around image layers is an image layer, for checkers that follow `__new__`."""

from typing import Literal, assert_type

from operands import dev

from tydiff import Tensor, nn

x = dev.ones((5, 2, 8, 8))
block = nn.Residual(nn.Conv2d(dev, 2, 2, 3, padding=1) >> nn.BatchNorm2d(dev, 2) >> nn.ReLU())
assert_type(block(x), Tensor[tuple[Literal[5], Literal[2], Literal[8], Literal[8]]])
model = nn.Conv2d(dev, 2, 2, 3) >> block >> block >> nn.MaxPool2d(2) >> nn.Flatten() >> nn.Linear(dev, 18, 3)
assert_type(model(x), Tensor[tuple[Literal[5], Literal[3]]])
assert_type(nn.Residual(nn.Conv1d(dev, 8, 8, 1))(x[0]), Tensor[tuple[Literal[2], Literal[8], Literal[8]]])
