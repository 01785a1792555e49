"""Double DQN (van Hasselt, Guez and Silver 2016) over a shortlist of items."""

import numpy as np
import torch
from torch import Tensor

from rllib_rec.algorithms.agent import Agent
from rllib_rec.algorithms.method import Losses, adam
from rllib_rec.algorithms.off_policy import OffPolicy
from rllib_rec.algorithms.returns import Columns
from rllib_rec.arrays import to_numpy
from rllib_rec.config import Config
from rllib_rec.models.action_space import View
from rllib_rec.models.actors import ShortlistActor


class DQN(OffPolicy):
    actor_class = ShortlistActor
    sections = ("dqn", "replay")
    stored = ("observation", "option", "next_observation", "next_options")

    def __init__(self, agent: Agent, config: Config) -> None:
        super().__init__(agent, config, config.dqn)
        self.optimizer = adam((self.online_weights, config.dqn.lr))

    @staticmethod
    def gamma(config: Config) -> float:
        return config.dqn.gamma

    def observe(self, view: View) -> Columns:
        assert isinstance(self.agent.actor, ShortlistActor)
        items, options = self.agent.actor.shortlist(view)
        # Half precision, as a transition holds the whole of the next shortlist.
        return {"observation": view.observation, "items": to_numpy(items), "options": to_numpy(options.half())}

    def act(self, view: View, observed: Columns, noise: np.ndarray, random: np.random.Generator) -> Columns:
        users, count = observed["items"].shape
        values = self.agent.actor(self.tensor(observed["observation"]), self.tensor(observed["options"]).float())
        explores = random.random(users) < self.config.dqn.epsilon
        chosen = np.arange(users), np.where(explores, random.integers(count, size=users), to_numpy(values).argmax(1))
        return {"item": observed["items"][chosen], "option": observed["options"][chosen]}

    def learn(self, batch: Columns, number: int, random: np.random.Generator) -> tuple[Tensor, Losses]:
        q, target_q = self.agent.actor, self.target.actor
        given = {name: self.tensor(column).float() for name, column in batch.items()}
        with torch.no_grad():
            state, options = given["next_observation"], given["next_options"]
            best = options.take_along_dim(q(state, options).argmax(1)[:, None, None], 1)
            y = given["reward"] + given["discount"] * target_q(state, best)[:, 0]
        errors = q(given["observation"], given["option"][:, None])[:, 0] - y
        loss = (given["weight"] * errors.square()).mean()
        self.descend(self.optimizer, loss)
        return errors.detach(), {"critic_loss": loss}
