"""How users respond to an item after the session so far, learned from the policy's own experience."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rllib_rec.models.layers import Perceptron
from rllib_rec.models.session import ItemFeatures, Session

CATEGORY_WIDTH, USER_WIDTH = 16, 32
# Before any experience, users hardly ever leave.
RARELY = -5.0
# From "rarely" to "surely" is a long way in logits, and Adam's steps are small.
STEEPNESS = 6.0


class Response(NamedTuple):
    """Both predictions are linear in the item's features, so they can be signals. These are the coefficients."""

    hazard: Tensor
    """`-log P(the user stays)`, whatever the item."""
    category_hazards: Tensor
    reward: Tensor
    """What a like pays, whatever the item."""
    category_rewards: Tensor
    novelty_reward: Tensor


class ResponseModel(nn.Module):
    def __init__(self, items: int, steps: int, window: int) -> None:
        super().__init__()
        self.window = min(window, steps)
        # One network for all categories: it reads when that category was shown, and when it was liked.
        self.by_category = Perceptron(3 * self.window, CATEGORY_WIDTH, 2, starts_at_zero=True)
        self.by_user = Perceptron(4 * steps, USER_WIDTH, 3, starts_at_zero=True)
        self.by_item = nn.Parameter(torch.zeros(items, 2))

    def forward(self, session: Session) -> Response:
        items, recent = session.items, slice(self.window)
        flags = items.categories[:, recent]
        lags = torch.cat([flags, items.unit_categories[:, recent], flags * session.liked[:, recent, None]], 1)
        category_hazards, category_rewards = self.by_category(lags.mT).unbind(2)
        course = torch.cat([session.shown, session.liked, items.novelty, session.liked * items.novelty], 1)
        hazard, reward, novelty_reward = self.by_user(course).unbind(1)
        return Response(_hazard(hazard), _hazard(category_hazards), 1 + reward, category_rewards, novelty_reward)

    def item_effects(self, items: Tensor | slice) -> Tensor:
        """The hazard and the reward that belong to the item itself."""
        hazard, reward = self.by_item[items].unbind(1)
        return torch.stack([_hazard(hazard), reward], 1)

    def predict(self, session: Session, item: Tensor, features: ItemFeatures) -> tuple[Tensor, Tensor]:
        """The hazard of showing each user their `item`, and what a like of it would pay."""
        response, (hazard, reward) = self(session), self.item_effects(item).unbind(1)
        hazard = hazard + response.hazard + (response.category_hazards * features.categories).sum(1)
        reward = reward + response.reward + (response.category_rewards * features.unit_categories).sum(1)
        return hazard, reward + response.novelty_reward * features.novelty


def _hazard(logit: Tensor) -> Tensor:
    return F.softplus(STEEPNESS * logit + RARELY)
