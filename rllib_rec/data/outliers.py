"""Users with so many more rows than all others, such as bots, that they would dominate a pooled count."""

import numpy as np

from rllib_rec.data.events import Events

MIN_OUTLIER_COUNT = 10
MIN_GAP_RATIO = 2
MIN_NORM_RATIO = 0.5
MAX_OUTLIER_USERS, MAX_OUTLIER_FRACTION = 10, 0.1
"""More heavy users than this are a segment, such as members among anonymous visitors."""


def compute_count_limit(counts: np.ndarray) -> int:
    """Return the largest of the users' `counts` that is no outlier. No outlier is cut below MIN_OUTLIER_COUNT.

    A count is an outlier if it exceeds MIN_GAP_RATIO times the next smaller count, which a heavy tail seldom does,
    and MIN_NORM_RATIO times the Euclidean norm of all smaller counts, so that it dominates the variance of their sum.
    Every larger count is then an outlier too, so several bots cannot mask one another.
    """
    counts = np.sort(counts[counts > 0]).astype(np.float64)
    smaller, candidates = counts[:-1], counts[1:]
    thresholds = np.maximum(MIN_GAP_RATIO * smaller, MIN_NORM_RATIO * np.sqrt(np.cumsum(smaller**2)))
    is_outlier = candidates > thresholds.clip(MIN_OUTLIER_COUNT)
    is_outlier[: -np.clip(int(MAX_OUTLIER_FRACTION * len(counts)), 1, MAX_OUTLIER_USERS)] = False
    return int(max(smaller[is_outlier.argmax()], MIN_OUTLIER_COUNT) if is_outlier.any() else counts.max(initial=0))


def find_outlier_users(rows: Events) -> np.ndarray:
    """Return a mask over users."""
    return rows.lengths > compute_count_limit(rows.lengths)


def truncate_outlier_users(rows: Events) -> Events:
    """Keep each outlier's latest rows, as many as the most active other user has."""
    limit = compute_count_limit(rows.lengths)
    if limit == rows.lengths.max(initial=0):
        return rows
    return rows.where(np.arange(len(rows.item)) >= (rows.offsets[1:] - limit).repeat(rows.lengths))
