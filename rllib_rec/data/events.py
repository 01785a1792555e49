"""Each user's rows in time order, stored sparsely. An item may recur."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Where each of these runs starts when they are laid end to end, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets


@dataclass(frozen=True)
class Events:
    """User `u` owns rows `offsets[u]` up to `offsets[u + 1]`."""

    offsets: np.ndarray
    item: np.ndarray
    liked: np.ndarray
    time: np.ndarray | None = None
    value: np.ndarray | None = None
    """What a like is worth, such as its revenue; 1 without this column."""
    session: np.ndarray | None = None
    position: np.ndarray | None = None
    propensity: np.ndarray | None = None

    @classmethod
    def from_rows(cls, user: np.ndarray, item: np.ndarray, liked: np.ndarray, users: int) -> Self:
        """The rows must be sorted by user."""
        return cls(np.searchsorted(user, np.arange(users + 1, dtype=user.dtype)), item, liked)

    @classmethod
    def empty(cls, users: int) -> Self:
        return cls(np.zeros(users + 1, np.int64), np.zeros(0, np.int32), np.zeros(0, bool))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def like_counts(self) -> np.ndarray:
        return np.diff(np.flatnonzero(self.liked).searchsorted(self.offsets))

    @property
    def owner(self) -> np.ndarray:
        return np.arange(len(self), dtype=np.int32).repeat(self.lengths)

    def row_numbers(self, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The offsets of `users` laid end to end, and the row here that each place comes from."""
        starts = self.offsets[users]
        lengths = self.offsets[users + 1] - starts
        offsets = offsets_of(lengths)
        return offsets, np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths)

    def take(self, users: np.ndarray) -> Events:
        return self.select(*self.row_numbers(users))

    def select(self, offsets: np.ndarray, rows: np.ndarray) -> Events:
        """These rows of every column, owned as `offsets` says."""
        _, item, liked, *optional = vars(self).values()
        return Events(offsets, item[rows], liked[rows], *(None if each is None else each[rows] for each in optional))

    def where(self, keep: np.ndarray) -> Events:
        if keep.all():
            return self
        (rows,) = keep.nonzero()
        return self.select(rows.searchsorted(self.offsets), rows)

    def likes(self) -> Events:
        return self.where(self.liked)

    def misses(self) -> Events:
        return self.where(~self.liked)

    def first(self) -> Events:
        """Each user's first row, if they have one."""
        present = self.lengths > 0
        rows = self.offsets[:-1][present]
        return self.select(offsets_of(present), rows)

    def cells(self, items: int, at: np.ndarray | None = None) -> np.ndarray:
        """Each row's place in a flattened array of `items` columns; `at` moves users to other rows of it."""
        return ((np.arange(len(self)) if at is None else at) * items).repeat(self.lengths) + self.item

    def latest(self, count: int, padding: int) -> np.ndarray:
        """Each user's last `count` items, newest first."""
        if not len(self.item):
            return np.full((len(self), count), padding)
        rows = self.offsets[1:, None] - 1 - np.arange(count)
        present = rows >= self.offsets[:-1, None]
        latest = np.full(rows.shape, padding)
        latest[present] = self.item[rows[present]]
        return latest

    def matrix(self, items: int) -> scipy.sparse.csr_matrix:
        """A one for each row. It is a copy, as scipy sorts the indices of a matrix in place."""
        ones = np.ones(len(self.item), np.float32)
        return scipy.sparse.csr_matrix((ones, self.item.copy(), self.offsets), shape=(len(self), items))
