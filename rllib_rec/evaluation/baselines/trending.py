"""What is popular now."""

import numpy as np
import torch

from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events
from rllib_rec.evaluation.baselines.base import Baseline, Grid, dislike_grid, geometric, strengths
from rllib_rec.policy import Scorer


class Trending(Baseline):
    """The item's likes, each halved for every `half_life` of its age, which is a share of the log's span."""

    def __init__(self, dataset: Dataset, half_life: float, dislikes: float = 0) -> None:
        super().__init__(dataset)
        rows = dataset.train
        weights = strengths(rows, dislikes) * freshness(rows, half_life)
        self.counts = np.bincount(rows.item, weights, dataset.items).astype(np.float32)

    @classmethod
    def grid(cls, dataset: Dataset) -> Grid:
        return {"half_life": geometric(0.02, 2, 10)} | dislike_grid(dataset)

    @classmethod
    def lacks(cls, dataset: Dataset) -> str | None:
        return "times" if dataset.train.time is None else None

    def scorer(self, history: Events) -> Scorer:
        return lambda feedback: torch.from_numpy(self.counts).repeat(len(history), 1)


def freshness(rows: Events, half_life: float) -> np.ndarray:
    """1 for the log's latest row. Without times, all are as fresh."""
    if rows.time is None:
        return np.ones(len(rows.item))
    return np.exp2((rows.time - rows.time.max()) / (half_life * (np.ptp(rows.time) or 1)))
