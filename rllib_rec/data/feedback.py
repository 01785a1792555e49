"""What a policy knows of an episode so far, as ids."""

from typing import NamedTuple, Self

import numpy as np

from rllib_rec.data.events import Events, offsets_of


def is_repeatable(liked: np.ndarray, session_repeats: bool) -> np.ndarray:
    """Which of a session's impressions may be recommended again in it: for training, simulators and serving."""
    return liked & session_repeats


class Feedback(NamedTuple):
    """One row a user. Items are newest first, and the size of the catalogue pads them."""

    user: np.ndarray
    shown: np.ndarray
    liked: np.ndarray
    """Whether each item of `shown` was liked."""
    above: np.ndarray | None = None
    """The items placed so far in a slate that is not yet whole, and so not yet answered."""
    overflow: Events | None = None
    """The oldest impressions of sessions that are longer than `env.steps`. The model reads them as history."""

    @classmethod
    def before_any(cls, user: np.ndarray) -> Self:
        return cls(user, np.zeros((len(user), 0), np.int64), np.zeros((len(user), 0), bool))

    def rows(self, keep: np.ndarray) -> Events:
        """The entries of `shown` that `keep` marks."""
        return Events(offsets_of(keep.sum(1)), self.shown[keep], self.liked[keep])

    def likes(self) -> Events:
        return self.rows(self.liked)

    def get_excluded(self, item_count: int, session_repeats: bool) -> list[Events]:
        """The impressions whose items must not be recommended again in this session."""
        impressions = [self.rows(self.shown < item_count), *([] if self.overflow is None else [self.overflow])]
        return [rows.where(~is_repeatable(rows.liked, session_repeats)) for rows in impressions]
