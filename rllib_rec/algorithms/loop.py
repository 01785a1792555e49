"""An iteration: train the ranker, then sample and update in turns. RLlib runs the same loop on its own actors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from rllib_rec.algorithms.agent import Agent
from rllib_rec.algorithms.returns import Columns
from rllib_rec.algorithms.sampler import Sampler
from rllib_rec.algorithms.trainer import Trainer
from rllib_rec.config import Config
from rllib_rec.data.dataset import Dataset


def steps_per_iteration(config: Config, dataset: Dataset) -> int:
    likes = np.count_nonzero(dataset.train.liked)
    return config.train.steps_per_iteration or 64 * round(min(max(math.sqrt(likes) / 4, 40), 1000))


class Loop(ABC):
    def __init__(self, config: Config, dataset: Dataset) -> None:
        self.config, self.budget, self.steps = config, steps_per_iteration(config, dataset), 0

    @abstractmethod
    def on_trainers[Result](self, call: Callable[[Trainer], Result]) -> list[Result]: ...

    @abstractmethod
    def on_samplers[Result](self, call: Callable[[Sampler], Result]) -> list[Result]:
        """In order of their rank."""

    def share_weights(self) -> None:  # noqa: B027
        """Give the samplers the trainers' weights, if they do not share them."""

    def iterate(self) -> tuple[dict[str, float], list[float]]:
        """The learning's figures, and the returns of the training episodes that ended."""
        figures, returns = self.on_trainers(Trainer.begin_iteration)[0], list[float]()
        self.share_weights()
        length = self.on_trainers(lambda trainer: trainer.rollout_length)[0]
        users = self.config.env.users * max(self.config.resources.runners, 1)
        goal = (self.steps // self.budget + 1) * self.budget
        while length and self.steps < goal:
            rollout, ended = self._sample(min(length, math.ceil((goal - self.steps) / users)))
            figures |= self._learn(rollout)
            returns += ended
        return figures | self.on_trainers(Trainer.end_iteration)[0], returns

    def _sample(self, length: int) -> tuple[Columns, list[float]]:
        steps = self.steps
        rollouts, returns = zip(*self.on_samplers(lambda sampler: sampler.sample(length, steps)), strict=True)
        joined = {name: np.concatenate([each[name] for each in rollouts], 1) for name in rollouts[0]}
        return joined, np.concatenate(returns).tolist()

    def _learn(self, rollout: Columns) -> dict[str, float]:
        steps = range(self.steps, self.steps + int(rollout["live"].sum()))
        losses = self.on_trainers(lambda trainer: trainer.learn(rollout, steps))[0]
        self.steps = steps.stop
        self.share_weights()
        return losses

    def state(self) -> dict[str, Any]:
        """All that training needs to go on exactly, as plain arrays and numbers."""
        samplers = self.on_samplers(Sampler.state) if self.steps else []
        return {"trainers": self.on_trainers(Trainer.state), "samplers": samplers, "steps": self.steps}

    def restore(self, state: dict[str, Any]) -> None:
        trainers, samplers, self.steps = state["trainers"], state["samplers"], state["steps"]
        self.on_trainers(lambda trainer: trainer.restore(trainers[trainer.rank]))
        if samplers:
            self.on_samplers(lambda sampler: sampler.restore(samplers[sampler.rank]))
        self.share_weights()


class LocalLoop(Loop):
    """In this process, without Ray."""

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.trainer = Trainer(Agent(config, Agent.shape_of(dataset, config)), dataset, config)
        self.sampler = Sampler(self.trainer.method, dataset)

    def on_trainers[Result](self, call: Callable[[Trainer], Result]) -> list[Result]:
        return [call(self.trainer)]

    def on_samplers[Result](self, call: Callable[[Sampler], Result]) -> list[Result]:
        return [call(self.sampler)]
