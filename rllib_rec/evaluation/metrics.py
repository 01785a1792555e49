"""Ranking metrics. Ranks count from 1."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from rllib_rec.arrays import to_numpy, to_tensor
from rllib_rec.config.evaluation import K
from rllib_rec.data.cases import NO_ITEM, Cases
from rllib_rec.data.events import Events
from rllib_rec.policy import lots


class Metric(NamedTuple):
    """A mean, kept as one total and one count for each user so that users can be resampled."""

    totals: np.ndarray
    counts: np.ndarray

    @property
    def mean(self) -> float:
        return float(self.totals.sum() / self.counts.sum())


def hit_rate(hits: np.ndarray, positives: np.ndarray) -> np.ndarray:
    """1 if any place of the list holds a positive."""
    return hits.any(1).astype(float)


def ndcg(hits: np.ndarray, positives: np.ndarray) -> np.ndarray:
    """The sum of `1 / log2(rank + 1)` over the hits, divided by that of the best possible list."""
    gains = 1 / np.log2(np.arange(hits.shape[1]) + 2)
    return hits @ gains / np.cumsum(gains)[np.minimum(positives, len(gains)) - 1]


def recall(hits: np.ndarray, positives: np.ndarray) -> np.ndarray:
    """The hits divided by all the user's positives."""
    return hits.sum(1) / positives


def reciprocal_rank(hits: np.ndarray, positives: np.ndarray) -> np.ndarray:
    """`1 / rank` of the first hit, or 0 without one."""
    return hits.any(1) / (hits.argmax(1) + 1)


LIST_METRICS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "full_hr": hit_rate,
    "full_ndcg": ndcg,
    "recall": recall,
    "mrr": reciprocal_rank,
}
"""From which places are hits (users by K) and each user's number of positives to a value for each user."""


def list_metrics(lists: np.ndarray, positives: Events, items: int, cutoffs: Sequence[int]) -> dict[str, Metric]:
    """Of a list for each user, padded with NO_ITEM. A user without positives does not count."""
    width = int(max(lists.max(), positives.item.max())) + 1
    hits = np.zeros((len(lists), max(cutoffs)), bool)
    cells = np.arange(len(lists))[:, None] * width + lists
    hits[:, : lists.shape[1]] = np.isin(cells, positives.cells(width), kind="sort") & (lists != NO_ITEM)
    counts, judged = np.maximum(positives.lengths, 1), np.minimum(positives.lengths, 1)
    listed = np.unique(lists[:, :K])
    return {
        f"{name}_at_{k}": Metric(formula(hits[:, :k], counts), judged)
        for k in cutoffs
        for name, formula in LIST_METRICS.items()
    } | {"coverage": Metric(np.array([np.sum((listed != NO_ITEM) & (listed < items))]), np.array([items]))}


def sampled_ranks(scores: Tensor, cases: Cases) -> np.ndarray:
    """The rank of each positive among its negatives, with ties broken as in a list; infinite for an unknown item."""
    owner, items = cases.positives.owner, scores.shape[1]
    starts, known = owner.astype(np.int64) * items, cases.positives.item < items
    own = to_numpy(scores.take(to_tensor(starts + cases.positives.item * known, scores)))[:, None]
    others = to_numpy(scores.take(to_tensor(starts[:, None] + cases.negatives, scores)))
    beaten = (others < own) | (cases.negatives == NO_ITEM)
    case, place = np.nonzero(others == own)
    seeds = cases.seeds[owner[case]]
    beaten[case, place] |= lots(seeds, cases.negatives[case, place]) < lots(seeds, cases.positives.item[case])
    return np.where(known, 1 + (~beaten).sum(1), np.inf)


def sampled_metrics(ranks: np.ndarray, positives: Events) -> dict[str, Metric]:
    """Means over positives: HR is `rank <= K`, and DCG is `1 / log2(rank + 1)` there and 0 below."""
    values = {"hr_at_10": ranks <= K, "dcg_at_10": (ranks <= K) / np.log2(ranks + 1)}
    return {
        name: Metric(np.bincount(positives.owner, value, len(positives)), positives.lengths)
        for name, value in values.items()
    }
