import numpy as np
import torch

from rllib_rec.data.feedback import Feedback
from rllib_rec.evaluation.baselines import Baseline
from rllib_rec.policy import Policy


class Fixed(Policy):
    def __init__(self, scores):
        self.fixed = torch.as_tensor(scores, dtype=torch.float32)

    def scorer(self, history):
        return lambda feedback: self.fixed.repeat(len(history), 1)


class Rare(Baseline):
    """A baseline from outside the package."""

    @classmethod
    def grid(cls, dataset):
        return {"sign": [-1, 1]}

    def scorer(self, history):
        scores = -self.settings["sign"] * torch.tensor(self.dataset.like_rate)
        return lambda feedback: scores.repeat(len(history), 1)


def answers(users=1, shown=(), liked=()):
    """The same feedback, newest first, from each user."""
    known = {"shown": np.array([shown] * users, int), "liked": np.array([liked] * users, bool)}
    return Feedback(**dict.fromkeys(Feedback._fields) | known | {"user": np.arange(users)})
