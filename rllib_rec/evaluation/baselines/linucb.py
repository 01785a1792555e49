"""A baseline that learns from each answer of an episode."""

import numpy as np
import torch
from torch import Tensor

from rllib_rec.arrays import product, rows_of, sums_of
from rllib_rec.data.cases import distinct
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events
from rllib_rec.data.feedback import Feedback
from rllib_rec.evaluation.baselines.base import Baseline, Grid, geometric
from rllib_rec.policy import Scorer


class LinUcb(Baseline):
    """The posterior like probability on the principal components of likes, plus `bonus` standard deviations."""

    plays_episodes = True

    def __init__(self, dataset: Dataset, variance: float, bonus: float = 0) -> None:
        super().__init__(dataset)
        self.variance, self.bonus = variance, bonus
        self.rate, self.components = torch.tensor(dataset.like_rate), torch.tensor(dataset.components)
        self.item_variances, self.scales = self.components.square().sum(1), self.components.square().sum(0)
        self.average_user = self.rate @ self.components

    @classmethod
    def grid(cls, dataset: Dataset) -> Grid:
        """The variances run on until an answer changes no list, so that the best is never beyond them."""
        hits = np.sort(dataset.like_rate)[-100:]
        variance = float(np.mean(hits * (1 - hits))) or 1.0
        return {"variance": geometric(variance, 2, 20), "bonus": [8, 4, 2, 1, 0.5, 0.25, 0.1, 0.03, 0]}

    def scorer(self, history: Events) -> Scorer:
        return Posterior(self, distinct(history.likes()))


class Posterior:
    """A Gaussian over each user's taste, which a Kalman filter updates with each answer."""

    def __init__(self, bandit: LinUcb, known: Events) -> None:
        self.bandit, self.answers = bandit, np.zeros(len(known), np.int64)
        # A history sets the prior mean: the user's place among the principal components.
        self.taste = (sums_of(bandit.components, known) - bandit.average_user) / bandit.scales.clamp(min=1e-9)
        self.taste *= torch.from_numpy(known.lengths > 0)[:, None]
        self.covariance = torch.eye(self.taste.shape[1]).repeat(len(known), 1, 1)
        self.item_variances = bandit.item_variances

    def __call__(self, feedback: Feedback) -> Tensor:
        bandit = self.bandit
        users, given = np.arange(len(self.answers)), (feedback.shown < len(bandit.rate)).sum(1)
        while (new := self.answers < given).any():
            oldest = users, given - self.answers - 1
            self._learn(feedback.shown[oldest] * new, torch.from_numpy(feedback.liked[oldest]), torch.from_numpy(new))
            self.answers += new
        means = product(self.taste, bandit.components.T).add_(bandit.rate)
        return means.add_(self.item_variances.sqrt(), alpha=bandit.bonus) if bandit.bonus else means

    def _learn(self, item: np.ndarray, liked: Tensor, new: Tensor) -> None:
        """One answer from each user that `new` marks."""
        bandit = self.bandit
        factors = rows_of(bandit.components, item) * new[:, None]
        surprise = liked.float() - rows_of(bandit.rate, item) - (factors * self.taste).sum(1)
        direction = (self.covariance * factors[:, None]).sum(2)
        spread = (bandit.variance + (factors * direction).sum(1, keepdim=True)).sqrt()
        direction /= spread
        self.taste += direction * surprise[:, None] / spread
        self.covariance -= direction[:, :, None] * direction[:, None]
        if bandit.bonus:
            learned = product(direction, bandit.components.T)
            self.item_variances = torch.addcmul(self.item_variances, learned, learned, value=-1).clamp_(min=0)
