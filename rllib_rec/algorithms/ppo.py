"""PPO with the clipped objective (Schulman et al. 2017), on a Gaussian around the actor's action."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from rllib_rec.algorithms.agent import Agent
from rllib_rec.algorithms.method import Losses, Method, adam
from rllib_rec.algorithms.returns import Columns, flat, lambda_returns
from rllib_rec.arrays import to_numpy
from rllib_rec.config import Config
from rllib_rec.models.action_space import ActionSpace, View
from rllib_rec.models.actors import DeterministicActor
from rllib_rec.models.layers import Perceptron


class GaussianActor(DeterministicActor):
    """Its mean is what is served."""

    def __init__(self, space: ActionSpace, config: Config) -> None:
        super().__init__(space, config)
        self.log_spread = nn.Parameter(torch.full((space.action_size,), math.log(config.ppo.spread)))

    def distribution(self, state: Tensor) -> torch.distributions.Normal:
        return torch.distributions.Normal(self(state), self.log_spread.exp(), validate_args=False)


class PPO(Method):
    actor_class = GaussianActor
    sections = ("ppo",)

    def __init__(self, agent: Agent, config: Config) -> None:
        super().__init__(agent, config)
        assert isinstance(agent.actor, GaussianActor)
        self.policy, self.rollout_length = agent.actor.distribution, config.ppo.rollout
        self.critic = Perceptron(self.critic_state_size, *agent.space.critic_widths, 1).to(config.resources.device)
        self.optimizer = adam(([*agent.trained_by_reward(), *self.critic.parameters()], config.ppo.lr))

    @staticmethod
    def gamma(config: Config) -> float:
        return config.ppo.gamma

    def act(self, view: View, observed: Columns, noise: np.ndarray, random: np.random.Generator) -> Columns:
        policy = self.policy(self.agent.space.state(view.observation))
        action = policy.mean + policy.stddev * self.tensor(random.standard_normal(noise.shape, np.float32))
        return {"action": to_numpy(action), "log_prob": to_numpy(policy.log_prob(action).sum(1))}

    def update(self, rollout: Columns, steps: range, random: np.random.Generator) -> tuple[int, Losses]:
        ppo, losses = self.config.ppo, Losses()
        returns = lambda_returns(rollout, self._values(rollout, "next_observation"), ppo.gamma, ppo.gae_lambda)
        columns = {
            name: rollout[name] for name in ("observation", "hindsight", "action", "log_prob") if name in rollout
        }
        rows = flat(rollout, columns | {"return": returns, "advantage": returns - self._values(rollout, "observation")})
        rows["advantage"] = (rows["advantage"] - rows["advantage"].mean()) / (rows["advantage"].std() + 1e-8)
        count = len(rows["advantage"])
        for _ in range(ppo.epochs):
            for batch in np.array_split(
                np.resize(random.permutation(count), max(count, ppo.minibatches)), ppo.minibatches
            ):
                losses = self.losses({name: column[batch] for name, column in rows.items()})
                self.descend(self.optimizer, losses["actor_loss"] + losses["critic_loss"])
        return ppo.epochs * ppo.minibatches, losses

    def losses(self, batch: Columns) -> Losses:
        state, clip = self.agent.space.state(batch["observation"]), self.config.ppo.clip
        action, old, advantage, target = (
            self.tensor(batch[name]) for name in ("action", "log_prob", "advantage", "return")
        )
        ratio = (self.policy(state).log_prob(action).sum(1) - old).exp()
        return {
            "actor_loss": -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean(),
            "critic_loss": (self.critic(self.with_hindsight(state, batch))[:, 0] - target).square().mean(),
        }

    @torch.no_grad()
    def _values(self, rollout: Columns, name: str) -> np.ndarray:
        state = self.agent.space.state(np.concatenate(rollout[name])).unflatten(0, rollout[name].shape[:2])
        return to_numpy(self.critic(self.with_hindsight(state, rollout)))[:, :, 0]
