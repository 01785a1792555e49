"""Actors: the part of an algorithm that is served. Each turns a view of the users into scores of the items."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from rllib_rec.arrays import fill_cells, top_k
from rllib_rec.config import Config
from rllib_rec.errors import UserError
from rllib_rec.models.action_space import ActionSpace, View
from rllib_rec.models.layers import Perceptron

# Each signal puts forward the item that is best with this weight on it, and with its negative.
PROBE = 0.5
# Before any learning, the shortlist is in the ranker's order.
PRIOR = 0.1


class Actor(nn.Module, ABC):
    def __init__(self, space: ActionSpace, config: Config) -> None:
        super().__init__()

    @abstractmethod
    def scores(self, view: View, state: Tensor) -> Tensor:
        """Users by items, without exploration."""


class DeterministicActor(Actor):
    def __init__(self, space: ActionSpace, config: Config) -> None:
        super().__init__(space, config)
        widths = space.state_size, *space.actor_widths, space.action_size
        self.network = Perceptron(*widths, starts_at_zero=space.ranker is not None)

    def forward(self, state: Tensor) -> Tensor:
        # Unbounded actions diverge under strong noise.
        return self.network(state).tanh()

    def unbounded(self, state: Tensor) -> Tensor:
        return self.network(state)

    def scores(self, view: View, state: Tensor) -> Tensor:
        return view.scores(self(state))


class ShortlistActor(Actor):
    """`Q(state, item)`, for the ranker's best items and those that each signal puts forward."""

    def __init__(self, space: ActionSpace, config: Config) -> None:
        super().__init__(space, config)
        if space.ranker is None:
            raise UserError("A shortlist comes from a ranker, and the classic model has none: use ddpg or ppo.")
        self.pool, self.leaders, self.scale = config.dqn.pool, config.model.shortlist, config.signals.weight
        hidden = space.critic_widths[0]
        self.value = Perceptron(space.state_size, *space.critic_widths, 1)
        self.by_state, self.by_item = nn.Linear(space.state_size, hidden), nn.Linear(space.action_size + 1, hidden)
        self.advantage = Perceptron(hidden, 1, starts_at_zero=True)

    def forward(self, state: Tensor, options: Tensor) -> Tensor:
        """Users by options. Duelling, as an item's own part is small beside the state's."""
        hidden = (self.by_state(state)[:, None] + self.by_item(options)).relu_()
        return self.value(state) + self.advantage(hidden)[:, :, 0] + PRIOR * options[:, :, -1]

    def shortlist(self, view: View) -> tuple[Tensor, Tensor]:
        """The items, and for each its signals and how far the ranker puts it behind the best."""
        assert view.base is not None
        base = view.base.clone()
        for rows in view.seen():
            fill_cells(base, rows, -np.inf)
        pool = top_k(base, self.pool)
        pool = pool.where(base.gather(1, pool) > -np.inf, pool[:, :1])
        behind, signals = view.base.gather(1, pool)[:, :, None], view.signals(pool)
        behind = behind - behind[:, :1]
        leaders = torch.arange(min(self.leaders, pool.shape[1]), device=pool.device).expand(len(pool), -1)
        places = torch.cat([leaders, *((behind + side * signals).argmax(1) for side in (PROBE, -PROBE))], 1)
        options = torch.cat([signals / self.scale, behind / 2], 2)
        return pool.gather(1, places), options.take_along_dim(places[:, :, None], 1)

    def scores(self, view: View, state: Tensor) -> Tensor:
        """The shortlist comes first, in the order of its values; then the rest, as the ranker has them."""
        assert view.base is not None
        items, options = self.shortlist(view)
        values = self(state, options)
        lifted = values - values.amin(1, keepdim=True) + view.base.amax(1, keepdim=True) + 1
        return view.base.scatter(1, items, lifted)
