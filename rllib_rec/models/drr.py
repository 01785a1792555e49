"""The classic model: the DRR state of Liu et al. (2018), and an action that is matched with the items' vectors."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from rllib_rec.arrays import latest_first, rows_of
from rllib_rec.config import Config
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events
from rllib_rec.data.feedback import Feedback
from rllib_rec.errors import UserError
from rllib_rec.models.action_space import ActionSpace, Shape, View

RECENT = 5


class DRR(ActionSpace):
    """`s = [u, u * h, h]`, where `u` is the user's vector and `h` a weighted sum of their last likes."""

    has_clock = False
    ranker = response = None

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__()
        model = config.model
        self.users = nn.Parameter(0.01 * torch.randn(shape["users"], model.dim))
        self.items = nn.Parameter(0.01 * torch.randn(shape["items"], model.dim))
        self.recency = nn.Parameter(torch.full((RECENT if model.recent is None else model.recent,), 0.03))
        self.action_size, self.state_size = model.dim, 3 * model.dim
        self.actor_widths, self.critic_widths = (model.hidden,), (config.critic.hidden,)

    @classmethod
    def shape_of(cls, dataset: Dataset, config: Config) -> Shape:
        if config.split.by in ("users", "time"):
            raise UserError(
                f"model.encoder=drr cannot serve the unseen users of split.by={config.split.by}: "
                "use taste, or set split.by=random."
            )
        return {"users": dataset.users, "items": dataset.items}

    def observer(self, history: Events) -> Callable[[Feedback], View]:
        earlier = history.likes().latest(len(self.recency), padding=len(self.items))

        def observe(feedback: Feedback) -> View:
            latest = latest_first(feedback.shown, feedback.liked, earlier)
            return View(np.column_stack([feedback.user, latest]).astype(np.int32), self.items.detach())

        return observe

    def state(self, observation: np.ndarray) -> Tensor:
        user = rows_of(self.users, observation[:, 0])
        # One row for each place in the history makes the weighted sum a single product. Padding is zero.
        recent = rows_of(nn.functional.pad(self.items, (0, 0, 0, 1)), observation[:, 1:].T.ravel())
        history = (self.recency @ recent.view(-1, user.numel())).view_as(user)
        return torch.cat([user, user * history, history], 1)
