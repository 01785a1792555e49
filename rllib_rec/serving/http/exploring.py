"""Two ways to show more than the model's favourites."""

from functools import lru_cache

import numpy as np
import scipy.special
import torch

from rllib_rec.algorithms.agent import Agent, method_class
from rllib_rec.arrays import to_tensor
from rllib_rec.config import Config
from rllib_rec.data.events import Events
from rllib_rec.data.feedback import Feedback
from rllib_rec.errors import UserError
from rllib_rec.policy import Policy, Scorer


class Noisy(Policy):
    """The actor under the noise that it was trained with, drawn once for each list."""

    def __init__(self, agent: Agent, config: Config, random: np.random.Generator) -> None:
        if not isinstance(agent, Agent) or "noise" not in method_class(config).sections or not config.noise.sigma:
            raise UserError("This model has no trained noise to explore with: give a share, as in --explore 0.05.")
        self.agent, self.random, self.plans = agent, random, agent.plans
        # The variance of the Ornstein-Uhlenbeck process, on average over an episode.
        variances = config.noise.sigma**2 * np.cumsum((1 - config.noise.theta) ** (2 * np.arange(config.env.steps)))
        self.spread = float(variances.mean()) ** 0.5

    def scorer(self, history: Events) -> Scorer:
        agent, observe = self.agent, self.agent.space.observer(history)
        drawn = self.random.standard_normal((len(history), agent.space.action_size), np.float32)
        noise = self.spread * to_tensor(drawn, agent.acting)

        def scores(feedback: Feedback) -> torch.Tensor:
            view = observe(feedback)
            return view.scores(noise + agent.acting * agent.actor(agent.space.state(view.observation)))

        return scores


def with_random_picks(
    best: np.ndarray, allowed: np.ndarray, share: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each place of the list `best` is redrawn, with the chance `share`, from the items that the mask `allowed` marks.

    Also returns the propensities: the chance that a row taken at random from such a list shows that item.
    """
    items, redrawn = best.copy(), random.random(len(best)) < share
    if redrawn.any():
        free = allowed.copy()
        free[best[~redrawn]] = False
        items[redrawn] = random.choice(np.flatnonzero(free), np.count_nonzero(redrawn), replace=False)
    own, other = _propensities(len(best), int(np.count_nonzero(allowed)) - len(best), share)
    return items, np.where((items[:, None] == best).any(1), own, other)


@lru_cache(10_000)
def _propensities(places: int, others: int, share: float) -> tuple[float, float]:
    """Of an item of the model's list, and of one of the `others`. Over all items they add up to one."""
    if not places:
        return 0.0, 0.0
    redrawn = np.arange(1, places + 1)
    chances = scipy.special.binom(places, redrawn) * share**redrawn * (1 - share) ** (places - redrawn)
    other = float(chances @ (redrawn / (others + redrawn))) / places
    return (1 - others * other) / places, other
