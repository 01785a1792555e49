"""Scores for the few items that counts tie to a user: those they had, and those that followed their latest likes.

Vectors of a hundred numbers blur such exact ties, and most of all for rare items.
"""

import copy
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rllib_rec.arrays import rows_of, to_numpy, to_tensor
from rllib_rec.data.events import Events
from rllib_rec.data.log import stable_order
from rllib_rec.models.context import CONTEXT

WIDTH = 24
OWN_HALF_LIVES = np.array([0.01, 0.04, 0.15, 0.5], np.float32)
INPUTS = {"repeats": 7 + len(OWN_HALF_LIVES), "neighbours": 6}
SOURCES, REACH, FADE = 5, 3, 0.6
MAX_LIKES = 2_000_000


class Pairs(NamedTuple):
    user: np.ndarray
    column: np.ndarray
    inputs: np.ndarray


class PairScore(nn.Module):
    """A small network on a pair's counts, the item's popularity and the user's context.

    Its first two hidden units also pass straight to the outputs, so that it can undo the popularity in the main score.
    """

    def __init__(self, inputs: int, item_inputs: int) -> None:
        super().__init__()
        self.pair, self.item = nn.Linear(inputs, WIDTH), nn.Linear(item_inputs, WIDTH, bias=False)
        self.user, self.output = nn.Linear(CONTEXT, WIDTH, bias=False), nn.Linear(WIDTH, 2)
        for layer in (self.pair, self.item, self.user, self.output):
            nn.init.zeros_(layer.weight[:2])

    def forward(self, pairs: Pairs, items: Tensor, users: Tensor, reliance: Tensor) -> Tensor:
        """`items` have been through `self.item`."""
        inputs = to_tensor(pairs.inputs, users)
        hidden = self.pair(inputs) + rows_of(items, pairs.column) + rows_of(self.user(users), pairs.user)
        alone, more = (self.output(F.relu(hidden)) + hidden[:, :2]).unbind(1)
        return alone + rows_of(reliance[:, 0], pairs.user) * more


def own_pairs(history: Events, ages: np.ndarray, column: np.ndarray, columns: int) -> Pairs:
    """How often and how long ago each user had each item, for the items whose `column` is below `columns`."""
    (rows,) = (column[history.item] < columns).nonzero()
    rows, starts = _grouped(rows, history.owner[rows], column[history.item[rows]])
    user, age, liked = history.owner[rows], ages[rows].astype(np.float32), history.liked[rows]
    first, last = starts, np.append(starts, [len(rows)])[1:] - 1
    decayed = liked[:, None] * np.exp2(-np.minimum(age[:, None] / OWN_HALF_LIVES, 30))
    counts = _sums(np.column_stack([liked, ~liked, decayed]), starts)
    # The mean gap between the rows against the time since the last says whether the item is due.
    gap = (age[first] - age[last]) / np.maximum(last - first, 1)
    rows_since = history.offsets[user[last] + 1] - rows[last]
    times = np.log(np.column_stack([age[last], age[first], gap]).clip(0) + 1e-3) / 2 + 1.5
    inputs = np.column_stack([np.log1p(3 * counts), times, np.log(rows_since) / 3 - 1, liked[last]])
    return Pairs(user[last], column[history.item[rows[last]]], inputs.astype(np.float32))


class Neighbours(nn.Module):
    """For each item, those most often liked near it."""

    items: Tensor
    """Padded with the number of items."""
    counts: Tensor
    """For each neighbour: its decayed counts after the item and before it, and its share of the item's counts."""

    def __init__(self, items: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.register_buffer("items", torch.full((items + 1, size), items, dtype=torch.int32))
        self.register_buffer("counts", torch.zeros(items + 1, size, 3))

    def count(self, rows: Events) -> Self:
        if not self.size:
            return self
        after = _followers(rows.likes(), len(self.items))
        # One complex matrix keeps both directions of a pair in the same entry.
        matrix = (after + 1j * after.T).tocsr()
        both = matrix.tocoo()
        strength = both.data.real + both.data.imag / 2
        order = np.argsort(both.row + 1 / (2 + strength.astype(float)), kind="stable")
        place = np.arange(len(order)) - matrix.indptr[both.row]
        kept, place = order[place < self.size], place[place < self.size]
        share = self.size * strength[kept] / (np.bincount(both.row, strength)[both.row[kept]] + 10)
        items, counts = np.full(self.items.shape, len(self.items) - 1), np.zeros(self.counts.shape, np.float32)
        items[both.row[kept], place] = both.col[kept]
        counts[both.row[kept], place] = np.column_stack([both.data.real[kept], both.data.imag[kept], share])
        self.items[:], self.counts[:] = torch.from_numpy(items), torch.from_numpy(counts)
        return self

    def copy_to_host(self) -> Self:
        """`pairs` indexes the tables with NumPy, so on a GPU it needs a copy that is made once."""
        return self if self.items.is_cpu else copy.deepcopy(self).cpu()

    def pairs(self, latest: np.ndarray, column: np.ndarray, columns: int) -> Pairs:
        """The neighbours of each user's `latest` likes, with their counts for the very last and for all of them."""
        found = column[to_numpy(self.items)[latest]].ravel()
        (entries,) = (found < columns).nonzero()
        entries, starts = _grouped(entries, entries // (SOURCES * self.size), found[entries])
        source, place = np.divmod(entries, self.size)
        counts = to_numpy(self.counts).reshape(-1, 3).take(latest.ravel()[source] * self.size + place, axis=0)
        back = (source % SOURCES)[:, None]
        fading = FADE ** np.arange(SOURCES, dtype=np.float32)
        inputs = _sums(np.hstack([counts * (back == 0), counts * fading[back]]), starts)
        return Pairs(source[starts] // SOURCES, found[entries[starts]], np.log1p(3 * inputs))


def _followers(likes: Events, items: int) -> scipy.sparse.csr_matrix:
    """How often each column's item was liked soon after each row's."""
    if len(likes.item) > MAX_LIKES:
        recency = np.arange(len(likes.item)) if likes.time is None else likes.time
        likes = likes.where(recency >= np.partition(recency, -MAX_LIKES)[-MAX_LIKES])
    owner, after = likes.owner, scipy.sparse.csr_matrix((items, items), dtype=np.float32)
    for distance in range(1, REACH + 1):
        same = owner[distance:] == owner[:-distance]
        cells = likes.item[:-distance][same], likes.item[distance:][same]
        after += scipy.sparse.csr_matrix((np.full(same.sum(), FADE ** (distance - 1), np.float32), cells), after.shape)
    return after


def _grouped(rows: np.ndarray, user: np.ndarray, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`rows`, which are sorted by user, with those of each pair together; and where each pair starts."""
    order = stable_order(column)
    return rows[order], np.flatnonzero(np.diff(column[order], prepend=-1) | np.diff(user[order], prepend=-1))


def _sums(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """`np.add.reduceat`, several times quicker for short runs."""
    parts = np.ones(len(values), np.float32), np.arange(len(values)), np.append(starts, [len(values)])
    return scipy.sparse.csr_matrix(parts, (len(starts), len(values))) @ values
