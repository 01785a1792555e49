"""What a team would do without RL: one weight for each of the actor's signals, found by black-box search."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rllib_rec.arrays import to_tensor
from rllib_rec.config import Config
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events
from rllib_rec.data.feedback import Feedback
from rllib_rec.data.starts import Starts
from rllib_rec.env.playing import play
from rllib_rec.env.training import CatalogueEpisodes
from rllib_rec.evaluation.episodes import episode_returns
from rllib_rec.policy import Policy, Scorer

STREAM = 4
PAIRS, SPREAD, STEP, MOMENTUM, SNAPSHOTS = 128, 0.06, 0.03, 0.7, 4


class FixedWeights(Policy):
    """`weights` has a column for each of the space's signals, and one row or a row for each user."""

    plans = True

    def __init__(self, space: Any, weights: np.ndarray) -> None:
        self.space, self.weights = space, weights

    def scorer(self, history: Events) -> Scorer:
        observe = self.space.observer(history)
        action = np.full((len(history), self.space.action_size), self.weights, np.float32)

        def scores(feedback: Feedback) -> Tensor:
            view = observe(feedback)
            return view.scores(to_tensor(action, view.item_vectors))

        return scores


@torch.no_grad()
def search_weights(space: Any, dataset: Dataset, config: Config, steps: int) -> np.ndarray:
    """An evolution strategy on `steps` recommendations to training users; validation picks among its stages.

    Each user plays twice, with opposite changes to the weights, so that their own taste cancels. Unlike the
    policy's, these weights are not bounded.
    """
    random, episodes = np.random.default_rng([config.seed, STREAM]), CatalogueEpisodes(dataset, config, 2 * PAIRS)
    slots, (weights, velocity), used = np.arange(2 * PAIRS), np.zeros((2, space.action_size)), 0
    stages = {-1: weights}
    while used < steps:
        changes = random.standard_normal((PAIRS, len(weights)))
        starts = episodes.start_sampler.draw(PAIRS, config.env.new_user_share, random)
        history = episodes.reset(slots, random, Starts(*(np.tile(column, 2) for column in starts)))
        policy, returns = (
            FixedWeights(space, weights + SPREAD * np.concatenate([changes, -changes])),
            np.zeros(2 * PAIRS),
        )
        for step, playing in play(episodes, policy.scorer(history), slots, random):
            returns += step.reward
            used += int(playing.sum())
        gains = returns[:PAIRS] - returns[PAIRS:]
        gradient = gains @ changes / (np.linalg.norm(gains) + 1e-9)
        velocity = MOMENTUM * velocity + (1 - MOMENTUM) * gradient
        weights = weights + STEP * max(1 - used / steps, 0.05) * velocity
        stages[min(SNAPSHOTS * used // steps, SNAPSHOTS - 1)] = weights

    def validated(weights: np.ndarray) -> float:
        users = config.evaluation.episode_users
        return episode_returns(FixedWeights(space, weights), dataset.validation, dataset, config, users).mean

    return max(stages.values(), key=validated)
