"""What a session's answers say of a user's taste, in closed form. Nothing here is learned."""

import numpy as np
import torch
from torch import Tensor, nn

from rllib_rec.arrays import log_, product, rows_of, to_tensor
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.factors import TOPICS

TOP_ITEMS = 100
FLOOR = 0.05


class Posterior(nn.Module):
    """`like = rate + components . taste + N(0, variance)`, with a prior of `N(0, I)` on taste.

    Chances are in units of a top item's like rate. A last row of zeros pads the tables.
    """

    rate: Tensor
    components: Tensor
    unit: Tensor
    variance: Tensor

    def __init__(self, items: int) -> None:
        super().__init__()
        self.register_buffer("rate", torch.zeros(items + 1))
        self.register_buffer("components", torch.zeros(items + 1, TOPICS))
        self.register_buffer("unit", torch.ones(()))
        self.register_buffer("variance", torch.ones(()))

    def start_from(self, dataset: Dataset) -> None:
        top = np.sort(dataset.like_rate)[-TOP_ITEMS:]
        unit = float(top.mean())
        self.unit.fill_(unit)
        # The components explain about a quarter of the variance of a like.
        self.variance.fill_(max(0.75 * float(np.mean(top * (1 - top))), 1e-4) / unit**2)
        self.rate[:-1] = torch.tensor(dataset.like_rate / unit)
        self.components[:-1] = torch.tensor(dataset.components / unit)

    def forward(self, shown: np.ndarray, liked: np.ndarray) -> Tensor:
        """The mean of each user's taste."""
        taste = self.rate.new_zeros(len(shown), TOPICS)
        answered = shown < len(self.rate) - 1
        users, width = np.flatnonzero(answered.any(1)), answered.sum(1).max(initial=0)
        if width:
            shown, liked = shown[users, :width], liked[users, :width]
            factors = rows_of(self.components, shown)
            surprise = (to_tensor(liked, taste) / self.unit - rows_of(self.rate, shown))[:, :, None]
            # The same answer either way; the smaller system is the quicker.
            if width < TOPICS:
                mean = factors.mT @ self._solve(factors @ factors.mT, surprise)
            else:
                mean = self._solve(factors.mT @ factors, factors.mT @ surprise)
            taste[to_tensor(users, taste)] = mean[:, :, 0]
        return taste

    def log_chances(self, taste: Tensor) -> Tensor:
        """Users by items. A linear model can go below zero, so an item keeps a share of its like rate."""
        rate = self.rate[:-1]
        chances = product(taste, self.components[:-1].T).add_(rate)
        return log_(chances.clamp_(min=FLOOR * rate + 1e-4))

    def _solve(self, gram: Tensor, right: Tensor) -> Tensor:
        gram.diagonal(dim1=1, dim2=2).add_(self.variance)
        return torch.cholesky_solve(right, torch.linalg.cholesky_ex(gram).L)
