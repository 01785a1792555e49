"""The explaining critic: predicted sums of step features, and a combiner that values them (Lin, Lam and Fern 2021)."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rllib_rec.arrays import rows_of, to_numpy, to_tensor
from rllib_rec.config import Config
from rllib_rec.models.action_space import Shape, View
from rllib_rec.models.layers import Perceptron

BENDS = 16


class Explainer(nn.Module):
    """For showing an item and following the policy after it, the discounted sum of each step feature."""

    traits: Tensor
    """The features that an item alone fixes."""

    def __init__(self, config: Config, shape: Shape, inputs: int, gamma: float) -> None:
        super().__init__()
        self.features, self.gamma, self.steps = tuple(shape["features"]), gamma, config.env.steps
        self.scale, hidden = config.signals.weight, config.critic.hidden
        self.register_buffer("traits", torch.zeros(shape["items"], len(self.features)))
        width = inputs + 1 + len(self.features) + 2 * shape["categories"]
        self.network = Perceptron(width, hidden, hidden, 2 * len(self.features), starts_at_zero=True)
        self.combiner = Combiner(shape["reward_weights"], config.critic.combiner == "mlp")
        self.register_load_state_dict_pre_hook(Explainer._migrate_leaving_feature)

    def _migrate_leaving_feature(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        """Under `env.learned`, a checkpoint of format 2 lacks the feature `leaving`. It starts with zero weights."""
        count, stored = len(self.features) - 1, state.get(f"{prefix}traits")
        if stored is None or stored.shape[1] != count or "leaving" not in self.features:
            return
        index = self.features.index("leaving")
        insertions = dict.fromkeys(["traits", "network.0.weight", "combiner.weights", "combiner.bend.weight"], -1)
        for name, axis in (insertions | {"network.2.weight": 0, "network.2.bias": 0}).items():
            if (key := prefix + name) in state:
                indices = [index] if axis else [index, count + index]
                state[key] = torch.from_numpy(np.insert(to_numpy(state[key]), indices, 0, axis))

    def inputs(self, view: View, items: Tensor, steps_done: np.ndarray) -> Tensor:
        """Users by `items` by inputs. The last is the discounted number of steps that follow this one."""
        assert view.base is not None and view.topics is not None
        behind = view.base.gather(1, items) - view.base.logsumexp(1, keepdim=True)
        later = np.arange(1, self.steps)
        horizon = ((later < self.steps - steps_done[:, None]) @ self.gamma**later).astype(np.float32)
        user = torch.cat([to_tensor(view.observation, behind), view.topics, to_tensor(horizon, behind)[:, None]], 1)
        item = [rows_of(self.traits, items), view.signals(items) / self.scale, behind[:, :, None] / 2 + 2]
        return torch.cat([*item, user[:, None].expand(-1, items.shape[1], -1)], 2)

    def forward(self, inputs: Tensor) -> Tensor:
        now, later = self.network(inputs[..., :-1]).chunk(2, -1)
        return inputs[..., : len(self.features)] + now + inputs[..., -1:] * later


class Combiner(nn.Module):
    """The reward's own weights on the features and, if `nonlinear`, a learned bend."""

    weights: Tensor

    def __init__(self, weights: list[float], nonlinear: bool) -> None:
        super().__init__()
        self.register_buffer("weights", torch.tensor(weights))
        # Tanh is smooth, so that a few points integrate its gradient well.
        self.bend = nn.Linear(len(weights), BENDS) if nonlinear else None
        self.bend_weights = nn.Parameter(torch.zeros(BENDS)) if nonlinear else None

    def forward(self, predictions: Tensor) -> Tensor:
        """Works in the precision of `predictions`."""
        value = predictions @ self.weights.to(predictions)
        if self.bend is None or self.bend_weights is None:
            return value
        bends = F.linear(predictions, self.bend.weight.to(value), self.bend.bias.to(value)).tanh()
        return value + bends @ self.bend_weights.to(value)
