"""What a baseline is, and what several of them share."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from rllib_rec.arrays import sparse_product
from rllib_rec.data.cases import distinct
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events, offsets_of
from rllib_rec.data.feedback import Feedback
from rllib_rec.policy import Policy, Scorer

Grid = dict[str, list[float]]
Settings = dict[str, float]
RECENCIES = [0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.997, 1]


class Baseline(Policy):
    """Built from a `Dataset` and one value for each setting of its `grid`. It scores on the processor."""

    plays_episodes = False
    """Whether it is tuned for episode return, whatever the run's objective."""
    parts: tuple[str, ...] = ()
    """Other baselines that its constructor takes by name, tuned and fitted, where they apply."""
    tuned_last: tuple[str, ...] = ()
    """Settings that make each fit slower, and so stay at their start until the others are settled."""

    def __init__(self, dataset: Dataset, **settings: Any) -> None:
        self.dataset, self.settings = dataset, settings

    @classmethod
    def grid(cls, dataset: Dataset) -> Grid:
        """The values that each setting may take, in order."""
        return {}

    @classmethod
    def starts(cls, grid: Grid) -> list[Settings]:
        """Tuning sets out from the best of these."""
        return [{name: values[len(values) // 2] for name, values in grid.items()}]

    @classmethod
    def lacks(cls, dataset: Dataset) -> str | None:
        """What it needs that this log does not have."""
        return None


class FromHistory(Baseline):
    """Scores from a user's rows, which each like in an episode joins. Popularity orders the items left at zero."""

    @abstractmethod
    def predict(self, rows: Events) -> np.ndarray:
        """float32 scores, users by items."""

    def scorer(self, history: Events) -> Scorer:
        fallback = np.float32(1e-6) * self.dataset.like_rate
        latest, counted = self.predict(history), np.zeros(len(history), np.int64)

        def scores(feedback: Feedback) -> Tensor:
            found = feedback.likes()
            if len(changed := np.flatnonzero(found.lengths != counted)):
                latest[changed] = self.predict(_followed_by(history.take(changed), found.take(changed)))
                counted[:] = found.lengths
            return torch.from_numpy(latest + fallback)

        return scores


def _followed_by(history: Events, newest_first: Events) -> Events:
    """The new rows take the time of the user's latest."""
    order = np.argsort(np.concatenate([history.owner, newest_first.owner[::-1]]), kind="stable")

    def both(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        return np.concatenate([old, new[::-1]], dtype=old.dtype)[order]

    time = None if history.time is None else both(history.time, latest_times(history)[newest_first.owner])
    offsets = offsets_of(history.lengths + newest_first.lengths)
    return Events(offsets, both(history.item, newest_first.item), both(history.liked, newest_first.liked), time)


def latest_times(rows: Events) -> np.ndarray:
    """Of each user's last row; 0 without one."""
    assert rows.time is not None
    return np.append([0], rows.time)[rows.offsets[1:]] * (rows.lengths > 0)


def rows_since(rows: Events) -> np.ndarray:
    """How many of its user's rows follow each row."""
    return rows.offsets[1:].repeat(rows.lengths) - 1 - np.arange(len(rows.item))


def strengths(rows: Events, dislikes: float, recency: float = 1) -> np.ndarray:
    """1 for a like and `dislikes` for another row, times `recency` for each later row of the user's."""
    fading = 1.0 if recency == 1 else (recency ** np.arange(rows.lengths.max(initial=0)))[rows_since(rows)]
    return np.where(rows.liked, 1, dislikes) * fading


def summed(rows: Events, weights: np.ndarray, items: int) -> scipy.sparse.csr_matrix:
    """Users by items. Weights too small to matter are left out, as they would only cost time."""
    kept = weights > 1e-4
    cells = rows.owner[kept], rows.item[kept]
    return scipy.sparse.csr_matrix((weights[kept].astype(np.float32), cells), shape=(len(rows), items))


def interactions(rows: Events, items: int, dislikes: float, recency: float = 1) -> scipy.sparse.csr_matrix:
    """Users by items: the `strengths` of each user's latest like of each item, or else their latest row of it."""
    rows = distinct(rows if dislikes else rows.likes())
    return summed(rows, strengths(rows, dislikes, recency), items)


def times(sparse: scipy.sparse.csr_matrix, dense: np.ndarray) -> np.ndarray:
    """`sparse @ dense`, several times as fast as scipy's."""
    return sparse_product(sparse, torch.from_numpy(np.ascontiguousarray(dense))).numpy()


def dislike_grid(dataset: Dataset) -> Grid:
    """Having chosen to try an item says something of a user's taste, whatever they made of it."""
    return {"dislikes": [0] if dataset.train.liked.all() else [0, 0.1, 0.25, 0.5, 0.75, 1]}


def geometric(middle: float, ratio: float, steps: int = 8) -> list[float]:
    return [float(f"{middle * ratio**step:.2g}") for step in range(-steps, steps + 1)]


def keep_last[Fitted](fit: Callable[..., Fitted]) -> Callable[..., Fitted]:
    """Keeps the latest `fit(dataset, *settings)` while the dataset lives: tuning moves one setting at a time."""
    kept: WeakKeyDictionary[Dataset, tuple[Any, Fitted]] = WeakKeyDictionary()

    def fitted(dataset: Dataset, *settings: Any) -> Fitted:
        if dataset not in kept or kept[dataset][0] != settings:
            kept.pop(dataset, None)  # It may fill the memory that the next one needs.
            kept[dataset] = settings, fit(dataset, *settings)
        return kept[dataset][1]

    return fitted


@keep_last
def likes_and_misses(dataset: Dataset) -> tuple[scipy.sparse.csr_matrix, scipy.sparse.csr_matrix]:
    """The training `interactions` are the first plus `dislikes` times the second."""
    rows = distinct(dataset.train) if dataset.repeats else dataset.train
    return rows.likes().matrix(dataset.items).sorted_indices(), rows.misses().matrix(dataset.items).sorted_indices()
