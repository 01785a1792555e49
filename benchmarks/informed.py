"""The yardsticks of the user models: rules that know each model's hidden state, with one constant to tune."""

import numpy as np
import torch
from scipy.special import expit

from rllib_rec.data.categories import unit_rows
from rllib_rec.env.user_models.base import Items
from rllib_rec.evaluation.episodes import episode_returns
from rllib_rec.policy import Policy

CONSTANTS = {"fatigue": [0.25, 0.5, 1], "boredom": [0], "discovery": [16, 32, 64]}


class Informed(Policy):
    """`chances` gives each item's like probability. The hidden state follows from the items shown and their likes."""

    def __init__(self, rule, chances, dataset, steps, constant):
        self.rule, self.chances, self.steps, self.constant = getattr(self, rule), chances, steps, constant
        items = Items.of(dataset)
        self.flags, self.novelty = np.pad(items.categories, ((0, 1), (0, 0))), np.pad(items.novelty, (0, 1))
        self.units, self.hits = unit_rows(self.flags), np.argsort(-dataset.like_rate)[:100]

    def scorer(self, history):
        chances = self.chances.scorer(history)

        def scores(feedback):
            later = self.steps - 1 - (feedback.shown < len(self.flags) - 1).sum(1).max()
            return torch.from_numpy(self.rule(chances(feedback).numpy(), feedback, later).astype(np.float32))

        return scores

    def fatigue(self, p, feedback, later):
        z = (0.4 * 0.8 ** np.arange(feedback.shown.shape[1], dtype=np.float32)) @ self.units[feedback.shown]
        sameness = z @ self.units[:-1].T
        return p.clip(0, 1) * (1 - sameness).clip(0, 1) - np.float32(self.constant * (1 - 0.8**later)) * sameness

    def boredom(self, p, feedback, later):
        spent = (self.flags[feedback.shown[:, :9]].sum(1) > 1).astype(np.float32)
        return p - np.float32(10 * (later > 0)) * (spent @ self.flags[:-1].T > 0)

    def discovery(self, p, feedback, later):
        gains = 6 * feedback.liked * (self.novelty[feedback.shown] - 0.2)
        worth = expit(gains @ 0.95 ** np.arange(gains.shape[1]))[:, None].astype(np.float32)
        slope = np.float32(self.constant * (1 - 0.9**later)) * p[:, self.hits].mean(1, keepdims=True)
        return p.clip(0, 1) * (worth + slope * 4 * worth * (1 - worth) * (self.novelty[:-1] - 0.2))


def tuned(rule, chances, dataset, config):
    """The best on validation, over the constant and the policies in `chances`."""
    rules = [
        Informed(rule, each, dataset, config.env.steps, constant) for each in chances for constant in CONSTANTS[rule]
    ]
    return max(rules, key=lambda each: episode_returns(each, dataset.validation, dataset, config, 500).mean)
