"""Who visits, which part of their history is revealed, and which likes are left to find."""

from typing import NamedTuple

import numpy as np

from rllib_rec.config import Config
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events

REVEALED_SHARE = (0.6, 0.93)
# With split.by=time, an episode with a history rewards only likes among this latest fraction of the training likes.
RECENT_FRACTION = 0.25


class Starts(NamedTuple):
    """Three numbers fix a visit, so that replay need not store its history."""

    user: np.ndarray
    share: np.ndarray
    key: np.ndarray


class StartSampler:
    """Draws visits from the training rows."""

    def __init__(self, dataset: Dataset, config: Config) -> None:
        self.rows = dataset.train
        self.in_order = config.split.by in ("last", "time")
        likes = self.rows.like_counts
        # With split.by=last, each row is an example of its own, so a longer history has more to teach.
        weights = (likes >= config.env.min_likes) * (np.sqrt(likes) if config.split.by == "last" else 1.0)
        low, high = (0.0, 1.0) if self.in_order else REVEALED_SHARE
        self._share_bounds = np.broadcast_to([[low], [high]], (2, len(likes)))
        if config.split.by == "time":
            self._share_bounds = _compute_recent_bounds(self.rows, weights > 0)
            weights *= self._share_bounds[0] < self._share_bounds[1]
        self._cumulative = np.cumsum(weights)

    def draw(self, count: int, new_user_share: float, random: np.random.Generator) -> Starts:
        users = self._cumulative.searchsorted(random.random(count) * self._cumulative[-1], side="right")
        share = random.uniform(*self._share_bounds[:, users])
        share[random.random(count) < new_user_share] = 0
        return Starts(users, share, random.integers(2**32, size=count, dtype=np.uint32))

    def divide(self, visits: Starts) -> tuple[Events, Events]:
        """The history that each visit reveals, and the rows that it hides."""
        rows = self.rows.take(visits.user)
        if not visits.share.any():
            return Events.empty(len(rows)), rows
        lengths = rows.lengths
        place = np.arange(len(rows.item)) - np.repeat(rows.offsets[:-1], lengths)
        if self.in_order:
            revealed = place < np.repeat((visits.share * lengths).astype(np.int64), lengths)
        else:
            draws = _scrambled(place.astype(np.uint32) + np.repeat(visits.key, lengths))
            revealed = draws < np.repeat((visits.share * 2**32).astype(np.uint32), lengths)
        return rows.where(revealed), rows.where(~revealed)


def _compute_recent_bounds(rows: Events, is_eligible: np.ndarray) -> np.ndarray:
    """The fractions of each user's rows that precede their first recent like, and that end with their last like.

    The ranker scores items for the present, so older likes are history only. Shape (2, user_count); both are 0 for a
    user without a recent like.
    """
    assert rows.time is not None
    owner = rows.owner
    is_reward = rows.liked & is_eligible[owner]
    cutoff = np.quantile(rows.time[is_reward], 1 - RECENT_FRACTION, method="lower")
    recent_rows = np.flatnonzero(is_reward & (rows.time >= cutoff))
    users, first, counts = np.unique(owner[recent_rows], return_index=True, return_counts=True)
    bounds = np.zeros((2, len(rows)))
    row_indices = np.stack([recent_rows[first], recent_rows[first + counts - 1] + 1])
    bounds[:, users] = (row_indices - rows.offsets[users]) / rows.lengths[users]
    return bounds


def _scrambled(numbers: np.ndarray) -> np.ndarray:
    """A multiply-and-shift hash: uniform 32-bit draws that can be made again from their inputs."""
    for multiplier in (0x9E3779B1, 0x85EBCA6B):
        numbers = (numbers ^ (numbers >> 15)) * np.uint32(multiplier)
    return numbers
