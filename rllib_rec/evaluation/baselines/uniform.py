"""The floor."""

import numpy as np
import torch

from rllib_rec.data.events import Events
from rllib_rec.evaluation.baselines.base import Baseline
from rllib_rec.policy import Scorer, lots


class Random(Baseline):
    """Each user gets the catalogue in an order of their own."""

    def scorer(self, history: Events) -> Scorer:
        return lambda feedback: torch.from_numpy(lots(feedback.user[:, None], np.arange(self.dataset.items)))
