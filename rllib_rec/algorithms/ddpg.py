"""DDPG (Lillicrap et al. 2016). Three settings make it TD3 (Fujimoto, van Hoof and Meger 2018)."""

import copy
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rllib_rec.algorithms.agent import Agent
from rllib_rec.algorithms.method import Losses, adam
from rllib_rec.algorithms.off_policy import OffPolicy
from rllib_rec.algorithms.returns import Columns
from rllib_rec.config import Config
from rllib_rec.models.actors import DeterministicActor
from rllib_rec.models.layers import Perceptron


class DDPG(OffPolicy):
    sections = ("ddpg", "noise", "replay", "critic.twin")
    stored: tuple[str, ...] = ("observation", "action", "next_observation")

    def __init__(self, agent: Agent, config: Config) -> None:
        super().__init__(agent, config, ddpg := config.ddpg)
        space = agent.space
        self.stored += ("hindsight",) if agent.ranker else ()
        widths = self.critic_state_size + space.action_size, *space.critic_widths, 1
        self.critics: Any = nn.ModuleList(Perceptron(*widths) for _ in range(1 + config.critic.twin))
        self.critics.to(config.resources.device)
        self.target_critics: Any = copy.deepcopy(self.critics).requires_grad_(False)
        self.optimizer = adam(
            (list(self.online_weights), ddpg.lr * ddpg.actor_speed), ([*self.critics.parameters()], ddpg.lr)
        )
        self.target_interval = ddpg.policy_delay
        assert isinstance(agent.actor, DeterministicActor) and isinstance(self.target.actor, DeterministicActor)
        self.actor, self.target_actor = agent.actor.unbounded, self.target.actor.unbounded
        self.online_weights += self.critics.parameters()
        self.target_weights.extend(self.target_critics.parameters())

    @staticmethod
    def gamma(config: Config) -> float:
        return config.ddpg.gamma

    def learn(self, batch: Columns, number: int, random: np.random.Generator) -> tuple[Tensor, Losses]:
        ddpg, agent, y = self.config.ddpg, self.agent, self.td_target(batch, random)
        state = agent.space.state(batch["observation"])
        known = self.with_hindsight(state, batch)
        taken, weight = torch.cat([known, self.tensor(batch["action"])], 1), self.tensor(batch["weight"] / len(y))
        errors = [q(taken)[:, 0] - y for q in self.critics]
        losses = {"critic_loss": reduce(torch.add, [error.square() @ weight for error in errors])}

        if ddpg.policy_gradient and number % ddpg.policy_delay == 0:
            # Where the state is learned, the gradient reaches it through the critic too; it learns little otherwise.
            unbounded = self.actor(state)
            losses["actor_loss"] = -self.critics[0](torch.cat([known, unbounded.tanh()], 1), learning=False).mean()
            if agent.ranker:
                losses["actor_loss"] += self.restraint(state, unbounded)
        self.descend(self.optimizer, reduce(torch.add, losses.values()))
        return errors[0].detach(), losses

    def restraint(self, state: Tensor, unbounded: Tensor) -> Tensor:
        """Holds the action, before its tanh, near zero and near the target's.

        Adam alone moves every weight as fast, however faint its gradient, so signals that do nothing would drift.
        Held near the target, each moves by `tau / (2 * trust_penalty)` times its gradient. The pull to zero is
        a group lasso, which switches off altogether a signal that is of no use.
        """
        ddpg, step = self.config.ddpg, unbounded - self.target_actor(state)
        sizes = (unbounded.square().mean(0) + 1e-5).sqrt()
        return ddpg.correction_penalty * sizes.sum() + ddpg.trust_penalty * step.square().sum(1).mean()

    @torch.no_grad()
    def td_target(self, batch: Columns, random: np.random.Generator) -> Tensor:
        """`y = r + discount * min Q'(s', clip(pi'(s') + noise, -1, 1))`."""
        state = self.target.space.state(batch["next_observation"])
        action = self.target.actor(state)
        if spread := self.config.ddpg.target_noise:
            action += spread * self.tensor(random.standard_normal(action.shape, np.float32).clip(-2.5, 2.5))
            action.clamp_(-1, 1)
        inputs = torch.cat([self.with_hindsight(state, batch), action], 1)
        value = reduce(torch.minimum, [q(inputs)[:, 0] for q in self.target_critics])
        return torch.addcmul(self.tensor(batch["reward"]), self.tensor(batch["discount"]), value)
