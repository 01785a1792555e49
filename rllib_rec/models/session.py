"""The items of a session so far, described by what a server knows of them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rllib_rec.arrays import rows_of, to_tensor
from rllib_rec.data.categories import categories, novelty, unit_rows
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.factors import TOPICS
from rllib_rec.data.feedback import Feedback

TRAITS = ("novelty", "log novelty", "breadth", "uncertainty", "value")


class ItemFeatures(NamedTuple):
    categories: Tensor
    """0/1."""
    unit_categories: Tensor
    topics: Tensor
    """A unit vector that says who likes the item."""
    traits: Tensor

    @property
    def novelty(self) -> Tensor:
        return self.traits[..., 0]


class Session(NamedTuple):
    """Users by steps, newest first, and zero where there is no step yet."""

    shown: Tensor
    liked: Tensor
    items: ItemFeatures


class ItemTable(nn.Module):
    """A row an item, and a last row of zeros for padding. Nothing here is learned."""

    rows: Tensor

    def __init__(self, items: int, categories: int) -> None:
        super().__init__()
        self.items, self.widths = items, [categories, categories, TOPICS, len(TRAITS)]
        self.register_buffer("rows", torch.zeros(items + 1, sum(self.widths)))

    def start_from(self, dataset: Dataset) -> None:
        flags, rarity = categories(dataset), novelty(dataset.like_rate)
        spread = np.linalg.norm(dataset.components, axis=1)
        traits = [rarity, np.log(rarity + 0.05) / 3, flags.sum(1) / 4, spread / max(spread.max(), 1e-9)]
        columns = [flags, unit_rows(flags), dataset.topics, np.column_stack([*traits, _log_values(dataset) / 4])]
        for part, values in zip(self.split(self.rows), columns, strict=True):
            part[:-1, : values.shape[1]] = torch.tensor(values[:, : part.shape[1]])

    def split(self, rows: Tensor) -> ItemFeatures:
        return ItemFeatures(*rows.split(self.widths, -1))

    def recent(self, feedback: Feedback, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """The latest `steps` items and their answers. Those above in a slate count as shown and not yet liked."""
        above = feedback.shown[:, :0] if feedback.above is None else feedback.above
        padding = np.full((len(above), steps), self.items, np.int32)
        shown = np.concatenate([above, feedback.shown, padding], axis=1, dtype=np.int32)
        return shown[:, :steps], np.concatenate([above < 0, feedback.liked, padding < 0], axis=1)[:, :steps]

    def session(self, shown: np.ndarray, liked: np.ndarray) -> Session:
        flags = (to_tensor(column.astype(np.float32), self.rows) for column in (shown < self.items, liked))
        return Session(next(flags), next(flags), self.split(rows_of(self.rows, shown)))


def _log_values(dataset: Dataset) -> np.ndarray:
    """Of what a like of each item is worth, relative to the average like."""
    likes = dataset.train.likes()
    if likes.value is None:
        return np.zeros(dataset.items)
    totals, counts = (
        np.bincount(likes.item, each, dataset.items) for each in (likes.value / like_worth(dataset), None)
    )
    return np.log(((totals + 1) / (counts + 1)).clip(0.02))


def like_worth(dataset: Dataset) -> float:
    """The unit in which training counts rewards, so that no setting depends on a currency."""
    rows = dataset.train
    return 1.0 if rows.value is None else float(np.abs(rows.value[rows.liked]).mean()) or 1.0
