"""A model and an aggregator as a user would write them."""

from collections.abc import Sequence

from torch import Tensor, nn

import dflsim


class Net(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden, self.out = nn.Linear(784, width), nn.Linear(width, 10)

    def forward(self, images: Tensor) -> Tensor:
        return self.out(self.hidden(images.view(len(images), -1)).relu())


class ByCompleteness(dflsim.WeightingRule):
    def weigh(self, inbox: Sequence[dflsim.Message], node: dflsim.Node) -> list[float]:
        return [message.completeness / (1 + message.age) for message in inbox]
