"""The classic episode's candidates: a user's likes and as many other items. A step's cost ignores the rest."""

import warnings

import numpy as np
import torch
from torch import Tensor

from rllib_rec.arrays import rows_of, to_numpy, to_tensor
from rllib_rec.data.events import Events, offsets_of

SPARE_ROOM = 1.15

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")


class SampledCandidates:
    """Rows of a sparse matrix. A new user's row is appended, and spent rows are dropped when room runs out."""

    def __init__(self, slots: int, items: int) -> None:
        self.slots, self.items = slots, items
        self._clear(0)

    def _clear(self, room: int) -> None:
        self.row = np.full(self.slots, -1)
        """Each slot's row."""
        self.slot, self.offsets = np.zeros(0, np.int64), np.zeros(1, np.int32)
        # For each entry: its item, whether it is liked, -inf once shown, and `row * items + item`, which ascends.
        self.item, self.positive, self.mask, self.cell = (
            np.zeros(room, kind) for kind in (np.int32, bool, np.float32, np.int64)
        )

    def reset(self, slots: np.ndarray, positives: Events, random: np.random.Generator) -> np.ndarray:
        """For users who will like `positives`. Returns the lengths of their episodes."""
        lists = _with_as_many_others(positives, self.items, random)
        if self.offsets[-1] + len(lists.item) > len(self.item):
            self.row[slots] = -1
            staying, theirs = self._remaining()
            self._clear(int(SPARE_ROOM * (len(theirs.item) + len(lists.item))))
            self._append(staying, theirs)
        self._append(slots, lists)
        return positives.lengths

    def _append(self, slots: np.ndarray, lists: Events) -> None:
        self.row[slots] = rows = np.arange(len(self.slot), len(self.slot) + len(slots))
        start = self.offsets[-1]
        new = slice(start, start + len(lists.item))
        self.item[new], self.positive[new], self.cell[new] = lists.item, lists.liked, lists.cells(self.items, rows)
        self.slot = np.concatenate([self.slot, slots])
        self.offsets = np.concatenate([self.offsets, start + lists.offsets[1:]], dtype=np.int32)

    def _remaining(self) -> tuple[np.ndarray, Events]:
        """The slots in use, and what is left for each."""
        slots = np.flatnonzero(self.row >= 0)
        return slots, Events(self.offsets, self.item, self.positive).where(self.mask == 0).take(self.row[slots])

    def best_match(self, queries: Tensor, item_vectors: Tensor, base: Tensor | None = None) -> np.ndarray:
        starts, lengths, used = self.offsets[:-1], self.offsets[1:] - self.offsets[:-1], self.offsets[-1]
        offsets, item, masked = (
            to_tensor(part, queries) for part in (self.offsets, self.item[:used], self.mask[:used])
        )
        shape = len(starts), self.items
        masked = torch.sparse_csr_tensor(offsets, item, masked, shape, device=item.device, check_invariants=False)
        scores = to_numpy(torch.sparse.sampled_addmm(masked, rows_of(queries, self.slot), item_vectors.T).values())
        if base is not None:
            scores = scores + to_numpy(base)[self.slot.repeat(lengths), self.item[:used]]
        # Negated, so that a model that has diverged to NaN still picks something.
        (tops,) = (~(scores < np.maximum.reduceat(scores, starts).repeat(lengths))).nonzero()
        return self.item[tops[tops.searchsorted(starts[self.row])]]

    def take(self, item: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places = self.cell[: self.offsets[-1]].searchsorted(self.row * self.items + item)
        self.mask[places] = -np.inf
        liked = self.positive[places]
        return liked, liked.astype(np.float32)

    def release(self, shown: np.ndarray, liked: np.ndarray, rng: np.random.Generator) -> None:
        """The published episode offers each candidate once."""

    def flags(self) -> tuple[np.ndarray, np.ndarray]:
        slots, lists = self._remaining()
        masked, positives = np.ones((self.slots, self.items), bool), np.zeros((self.slots, self.items), bool)
        masked.put(cells := lists.cells(self.items, slots), False)
        positives.put(cells, lists.liked)
        return masked, positives

    def restore(self, masked: np.ndarray, positives: np.ndarray) -> None:
        slot, item = np.nonzero(~masked)
        self._clear(len(item))
        self._append(np.arange(self.slots), Events.from_rows(slot, item, positives[slot, item], self.slots))


def _with_as_many_others(positives: Events, items: int, random: np.random.Generator) -> Events:
    """Each user's items ascend. Every other item has the same chance."""
    likes = positives.lengths
    counts = np.minimum(likes, items - likes)
    user, spare, firsts = np.arange(len(likes)).repeat(counts), (items - likes).repeat(counts), offsets_of(counts)
    starts = user * items
    # Sorted draws, each moved on by its rank, are distinct. A random turn then evens out the two ends.
    drawn = np.sort(starts + (random.random(len(user)) * (spare - counts[user] + 1)).astype(np.int64))
    turns = (random.random(len(likes)) * (items - likes)).astype(np.int64) - firsts[:-1]
    places = starts + (drawn - starts + np.arange(len(user)) + turns[user]) % spare
    # Skip over the likes, without listing the whole catalogue.
    liked = np.sort(positives.cells(items))
    others = places - positives.offsets[user]
    others += (liked - np.arange(len(liked))).searchsorted(others, side="right")
    cells, is_liked = np.divmod(np.sort(np.concatenate([2 * liked + 1, 2 * others])), 2)
    return Events(positives.offsets + firsts, cells % items, is_liked.astype(bool))
