"""What others went on to."""

from itertools import count, takewhile

import numpy as np
import scipy.sparse
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse import csr_matrix

from rllib_rec.blocks import in_blocks
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events
from rllib_rec.data.factors import evenly_chosen
from rllib_rec.evaluation.baselines import base
from rllib_rec.evaluation.baselines.trending import freshness

SMALLEST_GAP_WEIGHT, LATEST_ROWS = 0.1, 50
# With this many pairs for each cell, the counts are quicker to read as a plain array.
DENSE_PAIRS = 0.1

type Counts = csr_matrix | np.ndarray


class Transitions(base.FromHistory):
    """Counts of what followed the user's last items, which fade by `recency` for each row back.

    A pair counts `gap_decay` less for each row between them, `backward` as much in reverse, and half for every
    `half_life` of its age. Its count is divided by the root of the first item's total, and by the second's to the
    power `damping`.
    """

    def __init__(
        self,
        dataset: Dataset,
        recency: float,
        gap_decay: float,
        backward: float,
        damping: float,
        dislikes: float = 0,
        half_life: float = np.inf,
    ) -> None:
        super().__init__(dataset)
        self.recency, self.dislikes = recency, dislikes
        self.counts = _both_ways(dataset, backward, gap_decay, dislikes, half_life)
        ones = np.ones(dataset.items, np.float32)
        totals = self.counts @ ones + 1, ones @ self.counts + 1
        self.from_scale, self.to_scale = totals[0] ** -0.5, totals[1] ** -damping

    @classmethod
    def grid(cls, dataset: Dataset) -> base.Grid:
        grid: base.Grid = {
            "recency": [0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 1],
            "damping": [-2, -1.4, -1, -0.5, -0.25, 0, 0.15, 0.3, 0.5, 0.75, 1],
            "backward": [0, 0.2, 0.5, 1],
            "gap_decay": [0, 0.2, 0.4, 0.6, 0.75, 0.85],
        }
        timed = {} if dataset.train.time is None else {"half_life": base.geometric(0.3, 3, 5)}
        return grid | base.dislike_grid(dataset) | timed

    def predict(self, rows: Events) -> np.ndarray:
        rows = rows if self.dislikes else rows.likes()
        rows = rows.where(base.rows_since(rows) < LATEST_ROWS)
        weights = base.strengths(rows, self.dislikes, self.recency)
        sources = base.summed(rows, weights, self.dataset.items)
        sources.data *= self.from_scale[sources.indices]
        dense = isinstance(self.counts, np.ndarray)
        scores = base.times(sources, self.counts) if dense else (sources @ self.counts).toarray()
        return np.multiply(scores, self.to_scale, out=scores)


@base.keep_last
def _both_ways(dataset: Dataset, backward: float, *settings: float) -> Counts:
    forward = _pair_counts(dataset, *settings)
    if not backward:
        return forward
    if not isinstance(forward, np.ndarray):
        return forward + backward * forward.T.tocsr()
    # NumPy transposes several times slower.
    return torch.from_numpy(forward).T.contiguous().mul_(backward).add_(torch.from_numpy(forward)).numpy()


@base.keep_last
def _pair_counts(dataset: Dataset, gap_decay: float, dislikes: float, half_life: float) -> Counts:
    rows, by_item = _counted(dataset, bool(dislikes))
    strength, later = base.strengths(rows, dislikes).astype(np.float32), base.rows_since(rows)
    gap_weights = takewhile(SMALLEST_GAP_WEIGHT.__le__, (gap_decay**gap for gap in count()))
    fading = np.fromiter(gap_weights, np.float32)
    reach, items = len(fading), dataset.items
    within_history = fading * np.tri(reach + 1, reach, -1, np.float32)
    followers, worths = (
        sliding_window_view(np.pad(column[1:], (0, reach)), reach)
        for column in (rows.item, strength * freshness(rows, half_life).astype(np.float32))
    )

    def pairs(block: np.ndarray) -> csr_matrix:
        """An entry for each time that a pair occurred."""
        bounds = by_item.indptr[block[0] : block[-1] + 2]
        first = by_item.indices[bounds[0] : bounds[-1]]
        weights = worths[first] * within_history.take(later[first], 0, mode="clip")
        weights *= strength[first, None]
        return csr_matrix(
            (weights.ravel(), followers[first].ravel(), (bounds - bounds[0]) * reach), (len(block), items)
        )

    if len(later) * reach < DENSE_PAIRS * items**2:
        # The product adds up each pair's entries, and unlike `sum_duplicates` does not sort them.
        same = scipy.sparse.identity(items, np.float32, "csr")
        return scipy.sparse.vstack(in_blocks(lambda block: pairs(block) @ same, items, items))
    counts = np.empty((items, items), np.float32)
    in_blocks(lambda block: pairs(block).toarray(out=counts[block[0] : block[-1] + 1]), items, items)
    return counts


@base.keep_last
def _counted(dataset: Dataset, dislikes: bool) -> tuple[Events, csr_matrix]:
    """The rows, and for each item the numbers of its own."""
    rows = dataset.train.take(evenly_chosen(dataset.train.lengths))
    rows = rows if dislikes else rows.likes()
    one_each = Events(np.arange(len(rows.item) + 1), rows.item, rows.liked)
    return rows, one_each.matrix(dataset.items).T.tocsr()
