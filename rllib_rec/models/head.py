"""From a user vector to a query, whose product with an item's key is the item's score."""

import torch
from torch import Tensor, nn

from rllib_rec.models.context import CONTEXT, familiarity
from rllib_rec.models.layers import WideLinear

GATE_WIDTH = 32


class Head(nn.Module):
    """A query has a vector to match with the item's, a one for its bias, and weights for its popularity.

    Untrained, those weights are `prior` and the vector is zero.
    """

    prior: Tensor

    def __init__(self, width: int, dim: int, prior: Tensor) -> None:
        super().__init__()
        self.vector, last = WideLinear(width, dim), nn.Linear(GATE_WIDTH, 2 * len(prior))
        self.gate = nn.Sequential(nn.Linear(CONTEXT, GATE_WIDTH), nn.GELU(), last)
        for parameter in (*self.vector.parameters(), *last.parameters()):
            nn.init.zeros_(parameter)
        self.register_buffer("prior", prior, persistent=False)

    def forward(self, user: Tensor, context: Tensor, reliance: Tensor) -> Tensor:
        # For an unknown user, a vector could only say which items did well in training, after the cuts too.
        reliance = reliance * familiarity(context)
        alone, beside_vector = self.gate(context).chunk(2, 1)
        weights = self.prior + alone + reliance * beside_vector
        return torch.cat([reliance * self.vector(user), torch.ones_like(reliance), weights], 1)
