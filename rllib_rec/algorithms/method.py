"""What an algorithm is: it acts with exploration, and updates an agent from what followed."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from rllib_rec.algorithms.agent import Agent
from rllib_rec.algorithms.returns import Columns
from rllib_rec.arrays import to_numpy, to_tensor
from rllib_rec.config import Config
from rllib_rec.env.training import POPULARITY_BANDS
from rllib_rec.models.action_space import View
from rllib_rec.models.actors import Actor, DeterministicActor

Losses = dict[str, Tensor]


class Method(ABC):
    """Attributes that are modules, optimizers or replay buffers are checkpointed, and nothing else is."""

    actor_class: ClassVar[type[Actor]] = DeterministicActor
    sections: ClassVar[tuple[str, ...]] = ("noise",)
    """The groups of algorithms' settings that it reads. Giving one of another group is refused."""
    rollout_length = 20
    """Steps of each user between two calls of `update`. With 0, no episode is played."""

    def __init__(self, agent: Agent, config: Config) -> None:
        self.agent, self.config = agent, config
        self.served = agent
        """The agent to evaluate and export."""

    @staticmethod
    def gamma(config: Config) -> float:
        return 1.0

    def observe(self, view: View) -> Columns:
        """What the rollout holds of each moment, under these names and with `next_` before them."""
        return {"observation": view.observation}

    def act(self, view: View, observed: Columns, noise: np.ndarray, random: np.random.Generator) -> Columns:
        """An `action` or an `item` for each user, and whatever else the rollout should hold of the decision."""
        return {"action": to_numpy(self.agent.actor(self.agent.space.state(view.observation))) + noise}

    @abstractmethod
    def update(self, rollout: Columns, steps: range, random: np.random.Generator) -> tuple[int, Losses]:
        """Learn from the trial's recommendations numbered `steps`. Returns the updates made and their last losses.

        Each column of `rollout` is steps by users. With several learners, each gets a share of the users.
        """

    @property
    def critic_state_size(self) -> int:
        return self.agent.space.state_size + POPULARITY_BANDS * bool(self.agent.ranker)

    def with_hindsight(self, state: Tensor, rows: Columns) -> Tensor:
        """A critic's state. Users differ far more than actions do, and knowing how much they like cuts that noise."""
        return torch.cat([state, self.tensor(rows["hindsight"])], -1) if "hindsight" in rows else state

    def tensor(self, array: np.ndarray) -> Tensor:
        return to_tensor(array, self.agent.acting)

    def descend(self, optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
        """One gradient step, averaged over the learners and clipped as the config says."""
        loss.backward()
        moving = [each for group in optimizer.param_groups for each in group["params"] if each.grad is not None]
        if (learners := self.config.resources.learners) > 1:
            for parameter in moving:
                torch.distributed.all_reduce(parameter.grad.div_(learners))
        if self.config.train.grad_clip:
            torch.nn.utils.clip_grad_norm_(moving, self.config.train.grad_clip)
        optimizer.step()
        for parameter in moving:
            parameter.grad = None


def adam(*groups: tuple[list, float]) -> torch.optim.Optimizer:
    """Of groups of parameters, each with its learning rate."""
    return torch.optim.Adam([{"params": each, "lr": lr} for each, lr in groups if each], betas=(0.9, 0.99), fused=True)
