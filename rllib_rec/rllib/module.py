"""The RLModule: RLlib's view of the agent."""

from typing import Any

import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule

from rllib_rec.algorithms.agent import Agent, on_this_machine


class AgentModule(TorchRLModule):
    def setup(self) -> None:
        self.settings = on_this_machine(self.model_config["settings"])
        self.agent = Agent(self.settings, self.model_config["shape"])

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """RLlib's own `get_state` and `set_state` cast float64 to float32, which rounds the ranker's timestamps."""
        return {key: value.numpy(force=True).copy() for key, value in self.state_dict().items()}

    def set_state(self, state: dict[str, Any]) -> None:
        self.load_state_dict({key: torch.tensor(value) for key, value in state.items()}, strict=False)

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        """An observation is a pair of `Events` and `Feedback`, and an action is a score for each item."""
        return {Columns.ACTIONS: self.agent.scores(*batch[Columns.OBS])}
