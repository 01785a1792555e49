"""The times at which the held-out splits of `split.by=time` start."""

import numpy as np

from rllib_rec.data.events import Events
from rllib_rec.data.outliers import find_outlier_users
from rllib_rec.errors import UserError

HELD_OUT_FRACTION = 0.1
MIN_TRAINING_FRACTION = 0.25
MAX_SPLIT_FRACTION = 0.3
"""A held-out split grows up to this fraction of the rows to include all rows of its first timestamp."""
MAX_USER_FRACTION = 1 / 3
"""A user with a larger fraction of a held-out split's rows does not count towards its size."""


def compute_cutoffs(times: np.ndarray, split_count: int, max_fraction: float = 1) -> np.ndarray:
    """Return the first time of each of `split_count` held-out splits, in ascending order."""
    times, split_size = np.sort(times), max(round(len(times) * HELD_OUT_FRACTION), 1)
    cutoffs, end = list[float](), len(times)
    for _ in range(split_count):
        boundary_time = times[max(end - split_size, 0)]
        start, next_start = times.searchsorted(boundary_time), times.searchsorted(boundary_time, "right")
        end = int(next_start if end - start > max_fraction * len(times) and next_start < end else start)
        cutoffs.insert(0, times[end])
    return np.array(cutoffs)


def compute_robust_cutoffs(rows: Events, split_count: int) -> np.ndarray:
    """Return cutoffs that neither one user's rows nor one timestamp's, as from a bulk import, determine."""
    rows = rows.where(~find_outlier_users(rows).repeat(rows.lengths))
    assert rows.time is not None
    cutoffs = compute_cutoffs(rows.time, split_count, MAX_SPLIT_FRACTION)
    is_dominant = np.zeros(len(rows), bool)
    for start, end in zip(cutoffs, [*cutoffs[1:], np.inf], strict=True):
        row_counts = rows.where((start <= rows.time) & (rows.time < end)).lengths
        is_dominant |= row_counts > MAX_USER_FRACTION * row_counts.sum()
    times = rows.time
    if 0 < rows.lengths[is_dominant].sum() < len(times):
        times = times[~is_dominant.repeat(rows.lengths)]
        cutoffs = compute_cutoffs(times, split_count, MAX_SPLIT_FRACTION)
    _validate_training_fraction(times, cutoffs)
    return cutoffs


def _validate_training_fraction(times: np.ndarray, cutoffs: np.ndarray) -> None:
    if (training_fraction := np.mean(times < cutoffs[0])) < MIN_TRAINING_FRACTION:
        row_counts = np.unique_counts(times).counts
        raise UserError(
            f"split.by=time leaves {training_fraction:.0%} of the rows for training, and needs "
            f"{MIN_TRAINING_FRACTION:.0%}: rows with equal times stay in one split, and "
            f"{row_counts.max() / len(times):.0%} of the rows share one time (distinct times: {len(row_counts):,}). "
            "Give a log with more distinct times, or use --set split.by=last if each user's rows are in order, "
            "or --set split.by=random."
        )
