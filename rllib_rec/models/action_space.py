"""What a policy observes, and what its action means: `score(item) = base(item) + action . signals(item)`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor, nn

from rllib_rec.arrays import product, rows_of
from rllib_rec.config import Config
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events
from rllib_rec.data.feedback import Feedback

if TYPE_CHECKING:
    from rllib_rec.models.ranker import Ranker
    from rllib_rec.models.response import ResponseModel
    from rllib_rec.models.session import ItemTable

Shape = dict[str, Any]
"""The sizes that come from the data, as JSON values. With a config they rebuild a model."""


@dataclass
class View:
    """One moment of many users. Each signal is linear in a vector of the item's, so scoring is one product."""

    observation: np.ndarray
    """What replay stores, a row a user."""
    item_vectors: Tensor
    base: Tensor | None = None
    """The ranker's scores, users by items."""
    directions: Tensor | None = None
    """Users by signals by the items' dimensions. Without them, the signals are the item's vector itself."""
    topics: Tensor | None = None
    """What the session has been about, for the explaining critic."""
    seen: Callable[[], list[Events]] = list
    """The items that cannot be shown."""

    def queries(self, action: Tensor) -> Tensor:
        return action if self.directions is None else (action[:, None] @ self.directions)[:, 0]

    def scores(self, action: Tensor) -> Tensor:
        scores = product(self.queries(action), self.item_vectors.T)
        return scores if self.base is None else scores.add_(self.base)

    def signals(self, items: Tensor) -> Tensor:
        """Users by `items` by signals."""
        vectors = rows_of(self.item_vectors, items)
        return vectors if self.directions is None else vectors @ self.directions.mT


class ActionSpace(nn.Module, ABC):
    action_size: int
    state_size: int
    actor_widths: tuple[int, ...]
    critic_widths: tuple[int, ...]
    has_clock: bool
    """Whether the state knows the steps left. Only then is the time limit a termination."""
    ranker: Ranker | None
    """What an action of zero amounts to. A space without one has its vectors trained by the reward."""
    response: ResponseModel | None
    """The learned signals, and the `table` of items that they read."""
    table: ItemTable
    steps: int

    @classmethod
    @abstractmethod
    def shape_of(cls, dataset: Dataset, config: Config) -> Shape: ...

    def start_from(self, dataset: Dataset) -> None:
        """Take what comes from the training data rather than from learning."""

    @abstractmethod
    def observer(self, history: Events) -> Callable[[Feedback], View]:
        """For users with these histories, a function of their feedback so far."""

    @abstractmethod
    def state(self, observation: np.ndarray) -> Tensor:
        """The input of actors and critics."""

    def trained_by_reward(self) -> list[nn.Parameter]:
        return [] if self.ranker else list(self.parameters())
