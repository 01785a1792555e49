"""Training episodes that go through a user's own subclass of `MultiUserEnv`, dictionaries and all."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from rllib_rec.data.categories import unit_rows
from rllib_rec.env.user_models.base import Step
from rllib_rec.errors import UserError

if TYPE_CHECKING:
    from rllib_rec.env.multi_agent import MultiUserEnv

# In this many dimensions no two random unit vectors are alike, so each is an action that selects one item.
FEWEST_DIMENSIONS = 16


class SteppedEpisodes:
    """The environment is reset when its last user has finished. Until then the others' slots are not live."""

    def __init__(self, env: MultiUserEnv) -> None:
        self.env, self.arrays, self.playing = env, env.arrays, np.zeros(len(env.possible_agents), bool)
        vectors = self.arrays.item_vectors
        drawn = np.random.default_rng(0).standard_normal((len(vectors), max(vectors.shape[1], FEWEST_DIMENSIONS)))
        self.actions = unit_rows(drawn).astype(np.float32)
        self.arrays.item_vectors = torch.tensor(self.actions, device=vectors.device)
        inner = self.arrays.episodes
        self.candidates, self.history, self.feedback = inner.candidates, inner.history, inner.feedback
        self.hindsight = inner.hindsight

    def live(self) -> np.ndarray:
        return self.playing.copy()

    def reset(self, slots: np.ndarray, random: np.random.Generator) -> None:
        if not self.playing.any():
            observations, _ = self.env.reset(seed=int(random.integers(2**31)))
            self.playing = np.array([agent in observations for agent in self.env.possible_agents])

    def show(self, item: np.ndarray, random: np.random.Generator) -> tuple[Step, np.ndarray, np.ndarray]:
        agents, live = self.env.possible_agents, self.playing
        observations, *results, _ = self.env.step(
            {agents[slot]: self.actions[item[slot]] for slot in np.flatnonzero(live)}
        )
        self._require_unchanged(observations)
        reward, terminated, truncated = (
            live * np.array([each.get(agent, 0) or each.get("__all__", 0) for agent in agents], kind)
            for each, kind in zip(results, (np.float32, bool, bool), strict=True)
        )
        step, ended = self.arrays.last_step, terminated | truncated
        left = live & (step.left | (terminated & (self.arrays.episodes.steps_left > 0)))
        self.playing = live & ~ended
        return step._replace(reward=reward, left=left), terminated, truncated & ~terminated

    def _require_unchanged(self, observations: dict[str, np.ndarray]) -> None:
        for agent, own in zip(self.env.possible_agents, self.arrays.observe(), strict=True):
            if not np.array_equal(observations.get(agent, own), own):
                raise UserError(
                    f"{type(self.env).__name__} changes the observations, but this policy observes the items shown "
                    "and their likes. To change those, write a user model: env.responses."
                )

    def state(self) -> dict[str, Any]:
        return self.arrays.episodes.state() | {"playing": self.playing.copy()}

    def restore(self, state: dict[str, Any]) -> None:
        """What the subclass itself remembers is not saved, and starts afresh."""
        self.env.reset(seed=0)
        self.arrays.episodes.restore(state)
        self.playing = state["playing"].copy()
