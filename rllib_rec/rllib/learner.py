"""The RLlib Learner: it holds a `Trainer`, which makes many gradient steps for each rollout."""

from typing import Any

import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner

from rllib_rec.algorithms.trainer import Trainer


class ArrayLearner(TorchLearner):
    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        """None: each part of the trainer has its own, and the Algorithm's checkpoint holds their state."""

    def build(self) -> None:
        super().build()
        module = self.module[DEFAULT_MODULE_ID].unwrapped()
        rank = torch.distributed.get_rank() if module.settings.resources.learners > 1 else 0
        self.trainer = Trainer(module.agent, self.config.dataset, module.settings, rank)

    def compute_loss_for_module(self, **kwargs: Any) -> torch.Tensor:
        raise NotImplementedError("This learner takes whole rollouts: call `trainer.learn`, or `Algorithm.train`.")
