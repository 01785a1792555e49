"""Acting: step many users at once under exploration, and return what happened as columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from rllib_rec.algorithms.method import Method
from rllib_rec.algorithms.noise import OrnsteinUhlenbeck
from rllib_rec.algorithms.returns import Columns
from rllib_rec.arrays import without_denormals
from rllib_rec.data.dataset import Dataset
from rllib_rec.env.training import TrainingEpisodes, training_episodes
from rllib_rec.models.session import like_worth

STREAM = 2


class Sampler:
    def __init__(self, method: Method, dataset: Dataset, rank: int = 0, episodes: Any = None) -> None:
        config, self.method, self.worth = method.config, method, np.float32(like_worth(dataset))
        users, self.rank = config.env.users, rank
        self.episodes: TrainingEpisodes = episodes or training_episodes(dataset, config, users)
        self.noise = OrnsteinUhlenbeck(users, method.agent.space.action_size, config.noise.sigma, config.noise.theta)
        self.returns = np.zeros(users)
        self.started = False
        self.listeners: list[Callable[[Columns], None]] = []

    @torch.inference_mode()
    def sample(self, steps: int, steps_before: int) -> tuple[Columns, np.ndarray]:
        """A rollout of `steps` by users, and the returns of the episodes that ended."""
        method, space, episodes = self.method, self.method.agent.space, self.episodes
        random = np.random.default_rng([method.config.seed, STREAM, self.rank, steps_before])
        if not self.started:
            episodes.reset(np.arange(len(self.returns)), random)
            self.started = True
        rows, returns = [], []
        with without_denormals():
            observe = space.observer(episodes.history())
            observed = method.observe(view := observe(feedback := episodes.feedback()))
            for _ in range(steps):
                row = observed | method.act(view, observed, self.noise.step(random), random)
                if "item" not in row:
                    queries = view.queries(method.tensor(row["action"]))
                    row["item"] = episodes.candidates.best_match(queries, view.item_vectors, view.base)
                row["live"] = episodes.live()
                if space.ranker:
                    row["hindsight"] = episodes.hindsight.copy()
                if space.response:
                    row["shown"], row["answers"] = space.table.recent(feedback, space.steps)
                step, left, out_of_time = episodes.show(row["item"], random)
                terminated, ended = left | (out_of_time & space.has_clock), left | out_of_time
                row |= {"item": step.item, "liked": step.liked, "left": step.left, "reward": step.reward / self.worth}

                # Where an episode is only cut off, the value of its last state still counts.
                last = method.observe(observe(episodes.feedback())) if (ended & ~terminated).any() else None
                self.returns += step.reward
                if ended.any():
                    returns.append(self.returns[ended])
                    self.returns[ended] = 0
                    self.noise.reset(ended)
                    episodes.reset(np.flatnonzero(ended), random)
                    observe = space.observer(episodes.history())
                observed = method.observe(view := observe(feedback := episodes.feedback()))
                following = {f"next_{name}": column for name, column in (last or observed).items()}
                rows.append(row | following | {"terminated": terminated, "ended": ended})
        rollout = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
        for listener in self.listeners:
            listener(rollout)
        return rollout, np.concatenate([[], *returns])

    def state(self) -> dict[str, Any]:
        own = {"noise": self.noise.x.copy(), "returns": self.returns.copy(), "started": self.started}
        return own | {"episodes": self.episodes.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self.episodes.restore(state["episodes"])
        self.noise.x, self.returns, self.started = state["noise"].copy(), state["returns"].copy(), state["started"]
