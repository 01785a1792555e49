"""The same list for everyone."""

import torch

from rllib_rec.data.events import Events
from rllib_rec.evaluation.baselines.base import Baseline
from rllib_rec.policy import Scorer


class Popularity(Baseline):
    """The share of users who like the item."""

    def scorer(self, history: Events) -> Scorer:
        return lambda feedback: torch.tensor(self.dataset.like_rate).repeat(len(history), 1)
