"""The obvious rule against fatigue."""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from rllib_rec.arrays import product
from rllib_rec.data.categories import categories, unit_rows
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events
from rllib_rec.data.feedback import Feedback
from rllib_rec.evaluation.baselines.base import Grid, geometric, keep_last
from rllib_rec.evaluation.baselines.linucb import LinUcb
from rllib_rec.policy import Scorer

DECAY, GAIN = 0.8, 0.4


class Diverse(LinUcb):
    """`linucb` less `penalty` times the fatigue model's true `z.c`, where each item shown makes `z = 0.8 z + 0.4 c`."""

    def __init__(self, dataset: Dataset, variance: float, penalty: float) -> None:
        super().__init__(dataset, variance)
        self.penalty, self.categories = penalty, _unit_categories(dataset)

    @classmethod
    def grid(cls, dataset: Dataset) -> Grid:
        rate = float(np.sort(dataset.like_rate)[-100:].mean())
        return {"penalty": [0, *geometric(rate, 2)], "variance": super().grid(dataset)["variance"]}

    def scorer(self, history: Events) -> Scorer:
        like_probability = super().scorer(history)

        def scores(feedback: Feedback) -> Tensor:
            user, age = np.nonzero(feedback.shown < self.dataset.items)
            cells, shape = (user, feedback.shown[user, age]), (len(history), self.dataset.items)
            exposure = scipy.sparse.csr_matrix((GAIN * DECAY**age, cells), shape, np.float32) @ self.categories
            sameness = product(torch.from_numpy(exposure), torch.from_numpy(self.categories).T)
            return like_probability(feedback).sub_(sameness, alpha=self.penalty)

        return scores


@keep_last
def _unit_categories(dataset: Dataset) -> np.ndarray:
    return unit_rows(categories(dataset))
