"""What DDPG and DQN share: replay of n-step transitions, and a target that follows the online weights."""

import math
from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from rllib_rec.algorithms.agent import Agent
from rllib_rec.algorithms.method import Losses, Method
from rllib_rec.algorithms.replay import Replay
from rllib_rec.algorithms.returns import Columns, n_step_transitions
from rllib_rec.arrays import to_numpy
from rllib_rec.config import Config
from rllib_rec.config.algorithms import Ddpg, Dqn

# Weights and priorities are refreshed once a rollout. More updates in one would make both stale.
UPDATES_PER_ROLLOUT = 8


class OffPolicy(Method):
    stored: tuple[str, ...]
    """The rollout's columns that replay keeps."""
    target_interval = 1
    """The targets move in one of this many updates."""

    def __init__(self, agent: Agent, config: Config, settings: Ddpg | Dqn) -> None:
        super().__init__(agent, config)
        self.settings, self.replay, self.target = settings, Replay(config.replay), agent.twin()
        self.online_weights = agent.trained_by_reward()
        self.target_weights = nn.ParameterList(self.target.trained_by_reward()).requires_grad_(False)
        if config.model.serve == "target":
            self.served = self.target
        users = config.env.users * max(config.resources.runners, 1)
        # A return is cut short at the end of a rollout, so most should fit inside one.
        self.rollout_length = max(
            math.ceil(UPDATES_PER_ROLLOUT * settings.steps_per_update / users), 4 * (settings.n_step - 1)
        )

    def update(self, rollout: Columns, steps: range, random: np.random.Generator) -> tuple[int, Losses]:
        settings, size, losses = self.settings, self.settings.batch_size, Losses()
        self.replay.add(n_step_transitions(rollout, list(self.stored), settings.n_step, settings.gamma))
        numbers = range(steps.start // settings.steps_per_update, steps.stop // settings.steps_per_update)
        targets, follow = list(self.target_weights), torch.optim.swa_utils.get_ema_multi_avg_fn(1 - settings.tau)
        for first in range(0, len(numbers), UPDATES_PER_ROLLOUT):
            some, errors = numbers[first : first + UPDATES_PER_ROLLOUT], []
            places, drawn = self.replay.sample(len(some) * size, random)
            for start, number in zip(range(0, len(places), size), some, strict=True):
                batch = {name: column[start : start + size] for name, column in drawn.items()}
                error, latest = self.learn(batch, number, random)
                if number % self.target_interval == 0:
                    follow(targets, self.online_weights, None)
                errors.append(error)
                losses |= latest
            self.replay.prioritize(places, to_numpy(torch.cat(errors)))
        return len(numbers), losses

    @abstractmethod
    def learn(self, batch: Columns, number: int, random: np.random.Generator) -> tuple[Tensor, Losses]:
        """Update `number` of the trial. Returns each transition's TD error, and the losses."""
