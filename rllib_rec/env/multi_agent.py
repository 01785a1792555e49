"""The training episodes as RLlib's `MultiAgentEnv`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from rllib_rec.env.views import FlatEpisodes, read_env_config


class MultiUserEnv(MultiAgentEnv):
    """Each of `env.users` users is an agent. They finish at different times; the episode ends with the last."""

    def __init__(self, env_config: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        config, dataset = read_env_config(env_config or {})
        self.settings = config
        self.arrays = FlatEpisodes(dataset, config, config.env.users)
        # Text, because integer agent ids break RLlib's checkpoints.
        self._slots = {f"user_{slot}": slot for slot in range(config.env.users)}
        self.possible_agents = list(self._slots)
        self.agents = list(self._slots)
        self.observation_spaces = dict.fromkeys(self._slots, self.arrays.observation_space)
        self.action_spaces = dict.fromkeys(self._slots, self.arrays.action_space)
        self._playing = list(self._slots)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.arrays.reset(np.arange(len(self._slots)), self.np_random)
        self.agents, self._playing = list(self._slots), list(self._slots)
        return self._by_agent(self.arrays.observe()), {}

    def step(self, action_dict: dict) -> tuple[dict, dict, dict, dict, dict]:
        # RLlib wants an agent listed for as long as a step's results name it.
        self.agents = [agent for agent in self._playing if agent in action_dict]
        actions = np.zeros((len(self._slots), self.arrays.item_vectors.shape[1]), np.float32)
        for agent in self.agents:
            actions[self._slots[agent]] = action_dict[agent]
        items, rewards, terminated, cut_off = (self._by_agent(column.tolist()) for column in self.arrays.step(actions))
        self._playing = [agent for agent in self.agents if not (terminated[agent] or cut_off[agent])]
        over, any_cut_off = not self._playing, any(cut_off.values())
        return (
            self._by_agent(self.arrays.observe()),
            rewards,
            terminated | {"__all__": over and not any_cut_off},
            cut_off | {"__all__": over and any_cut_off},
            {agent: {"item": item} for agent, item in items.items()},
        )

    def _by_agent(self, column: Any) -> dict:
        return {agent: column[self._slots[agent]] for agent in self.agents}
