"""The training episodes as a Gymnasium environment, and the flat observation that stock algorithms read."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rllib_rec.arrays import to_tensor
from rllib_rec.config import Config
from rllib_rec.config.loading import load_config
from rllib_rec.data.dataset import Dataset, prepare
from rllib_rec.data.sources import load_log
from rllib_rec.data.split import settled
from rllib_rec.env.training import training_episodes

FADING = 0.7


def settings_of(env_config: Mapping[str, Any]) -> Config:
    """An `env_config` holds any settings, and optionally a `preset` under them and a prepared `dataset`."""
    settings = {key: value for key, value in env_config.items() if key not in ("dataset", "preset")}
    return load_config(env_config.get("preset"), settings)


def read_env_config(env_config: Mapping[str, Any], changes: Mapping[str, Any] | None = None) -> tuple[Config, Dataset]:
    config = load_config(settings_of(env_config), changes)
    if dataset := env_config.get("dataset"):
        return config, dataset
    config = settled(config, log := load_log(config.data))
    return config, prepare(log, config)


class FlatEpisodes:
    """Episodes with vectors in and out, for algorithms that know nothing of items.

    An observation is the mean vector of the user's likes so far, of their misses, a fading sum of the
    topics shown, and the steps left. Item vectors are fixed ones from a factorisation,
    until `item_vectors` is assigned.
    """

    def __init__(self, dataset: Dataset, config: Config, users: int) -> None:
        self.episodes = training_episodes(dataset, config, users)
        self._random, self._is_classic = np.random.default_rng(config.seed), config.env.candidates == "sample"
        self._topics, self._exposure = dataset.topics, np.zeros((users, dataset.topics.shape[1]), np.float32)
        self.item_vectors = torch.tensor(dataset.starting_vectors, device=config.resources.device)
        self._seen_as = dataset.starting_vectors
        dim = config.model.dim
        self._sums = np.zeros((users, 2, dim), np.float32)
        self._counts = np.zeros((users, 2, 1), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, (dim,))
        self.observation_space = gym.spaces.Box(-10, 10, self.observe().shape[1:])

    def reset(self, slots: np.ndarray, random: np.random.Generator) -> None:
        history, self._random, self._exposure[slots] = self.episodes.reset(slots, random), random, 0
        for kind, rows in enumerate([history.likes(), history.misses()]):
            self._sums[slots, kind] = rows.matrix(len(self._seen_as)) @ self._seen_as
            self._counts[slots, kind, 0] = rows.lengths

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The items shown, the rewards, who terminated and who was cut off."""
        action = to_tensor(np.array(actions, np.float32), self.item_vectors)
        item = self.episodes.candidates.best_match(action, self.item_vectors)
        step, left, out_of_time = self.episodes.show(item, self._random)
        self.last_step, self._exposure = step, FADING * self._exposure + self._topics[item] * (1 - FADING)
        cells = np.arange(len(action)), (~step.liked).astype(int)
        self._sums[cells] += self._seen_as[step.item]
        self._counts[cells] += 1
        return step.item, step.reward, left | (out_of_time & (not self._is_classic)), out_of_time & self._is_classic

    def observe(self) -> np.ndarray:
        means = (self._sums / (self._counts + 1)).reshape(len(self._sums), -1)
        clock = np.log1p(self.episodes.steps_left.clip(0))[:, None] / 4
        return np.concatenate([means, self._exposure, clock], axis=1, dtype=np.float32).clip(-10, 10)


class OneUserEnv(gym.Env):
    """One user at a time."""

    def __init__(self, env_config: Mapping[str, Any] | None = None) -> None:
        config, dataset = read_env_config(env_config or {})
        self.arrays = FlatEpisodes(dataset, config, users=1)
        self.observation_space, self.action_space = self.arrays.observation_space, self.arrays.action_space

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.arrays.reset(np.arange(1), self.np_random)
        return self.arrays.observe()[0], {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        item, reward, terminated, cut_off = (column.item() for column in self.arrays.step(action[None]))
        return self.arrays.observe()[0], reward, terminated, cut_off, {"item": item}
