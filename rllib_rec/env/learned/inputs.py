"""An impression and the session before it, as numbers. They are general ones, at several time scales."""

from typing import NamedTuple

import numpy as np

from rllib_rec.data.categories import unit_rows
from rllib_rec.data.sessions import Sessions
from rllib_rec.env.learned.items import ItemEffects

MEMORY, WINDOW, LAGS, DECAYS = 40, 12, 3, np.array([0.5, 0.7, 0.85, 0.93, 0.98])
CATEGORIES, NAMED_CATEGORIES = 64, 20
# Lags by summaries: each of the latest steps alone, then fading sums.
SCALES = np.hstack([np.eye(MEMORY, LAGS), DECAYS ** np.arange(MEMORY)[:, None]]).astype(np.float32)
NOTHING = -1


class Past(NamedTuple):
    """The session before each impression. Items are newest first, and NOTHING pads them."""

    shown: np.ndarray
    liked: np.ndarray
    steps: np.ndarray

    @classmethod
    def of(cls, sessions: Sessions, rows: np.ndarray) -> Past:
        steps = sessions.place[rows]
        real = np.arange(MEMORY) < steps[:, None]
        earlier = (rows[:, None] - 1 - np.arange(MEMORY)) * real
        return cls(np.where(real, sessions.rows.item[earlier], NOTHING), sessions.rows.liked[earlier] & real, steps)

    @property
    def misses(self) -> np.ndarray:
        """In a row."""
        return np.minimum((self.liked.cumsum(1) == 0).sum(1), self.steps)


class Inputs:
    """`fold` is each user's, and picks their row of the items' figures."""

    def __init__(self, categories: np.ndarray, effects: ItemEffects) -> None:
        self.flags = np.pad(categories[:, :CATEGORIES], ((0, 1), (0, 0)))
        self.units = unit_rows(self.flags)
        self.topics = np.pad(effects.topics, ((0, 0), (0, 1), (0, 0)))
        self.novelty = np.pad(effects.novelty, ((0, 0), (0, 1)))
        start, first = Past(np.full((1, MEMORY), NOTHING), np.zeros((1, MEMORY), bool), np.zeros(1)), np.zeros(1, int)
        self.earlier_columns = self.earlier(start, first, first).shape[1]

    def blind(self, past: Past, fold: np.ndarray, item: np.ndarray) -> np.ndarray:
        """What is known without knowing which items were shown earlier: the item, the step and the answers."""
        flags, misses = self.flags[item], past.misses
        own = [flags[:, :NAMED_CATEGORIES], flags.sum(1), self.novelty[fold, item]]
        course = [np.log1p(past.steps), past.steps == 0, np.log1p(misses), past.liked.astype(np.float32) @ SCALES]
        return np.column_stack(own + course).astype(np.float32)

    def earlier(self, past: Past, fold: np.ndarray, item: np.ndarray) -> np.ndarray:
        """What was shown and clicked earlier: how like this item it was, how varied, how novel, and of what kind."""
        units, liked, novelty = self.units[past.shown], past.liked, self.novelty[fold[:, None], past.shown]
        category = (units @ self.units[item, :, None])[..., 0]
        topic = (self.topics[fold[:, None], past.shown] @ self.topics[fold, item, :, None])[..., 0]
        unvaried = np.pad(np.einsum("ulc,ulc->ul", units[:, 1:], units[:, :-1]), ((0, 0), (0, 1)))
        series = [category, topic, novelty, unvaried, liked * category, liked * topic, liked * novelty]
        counts = self.flags[past.shown[:, :WINDOW]].cumsum(1) * self.flags[item, None]
        kinds = SCALES[:, -3] @ units[..., :NAMED_CATEGORIES]
        return np.hstack([*(each @ SCALES for each in series), counts.max(2), kinds])
