"""The layers that the networks are made of."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rllib_rec.arrays import product


class WideLinear(nn.Linear):
    """Where no gradient is wanted it takes the quicker `product`, which pays from some hundred inputs."""

    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs) if torch.is_grad_enabled() else product(inputs, self.weight.T).add_(self.bias)


class Perceptron(nn.ModuleList):
    """Linear layers with ReLUs between them."""

    def __init__(self, *widths: int, starts_at_zero: bool = False) -> None:
        super().__init__(layers := [nn.Linear(*shape) for shape in pairwise(widths)])
        if starts_at_zero:
            nn.init.zeros_(layers[-1].weight)
            nn.init.zeros_(layers[-1].bias)
        # Calling a module, or looking up its parameters, takes as long as the arithmetic at these sizes.
        self.pairs: list[tuple[Tensor, Tensor]] = [(layer.weight, layer.bias) for layer in layers]

    def forward(self, inputs: Tensor, learning: bool = True) -> Tensor:
        """Without `learning` the gradient reaches the inputs and leaves the weights alone."""
        for depth, (weight, bias) in enumerate(self.pairs):
            if not learning:
                weight, bias = weight.detach(), bias.detach()
            inputs = F.linear(inputs.relu_() if depth else inputs, weight, bias)
        return inputs
