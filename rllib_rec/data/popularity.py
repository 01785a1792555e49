"""How often each item had been liked and missed, lately and in all, at any moment of the training rows."""

import numpy as np
import scipy.sparse

from rllib_rec.config import Config
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events
from rllib_rec.data.log import latest_of_pairs

MOMENTS = 1000
FIRST_ROWS = 30
MAX_TIED_BINS = 10
# Added to each item's exposure, as a fraction of the mean, so that one lucky impression weighs at most 21 rows.
EXPOSURE_PRIOR = 0.05
MISSES, LIKES, FIRST_LIKES = range(3)
KINDS = 3
# What each of a miss, a first like and another like counts as.
COUNTED_AS = np.array([[1, 0, 0], [0, 1, 1], [0, 1, 0]])


def knows_time(dataset: Dataset, config: Config) -> bool:
    """Whether the task is the future. Under any other split, held-out rows are as old as the rest."""
    return dataset.train.time is not None and config.split.by in ("time", None)


def compute_exposure_weights(rows: Events, item_count: int) -> np.ndarray:
    """Each row's weight in its item's counts. It is 1, except for impressions that were merged into another log.

    An item's number of impressions is the serving model's choice, so counting them would feed that choice back as
    popularity. They are weighted to the mean exposure, which makes the item's clicks proportional to its click rate.
    """
    weights = np.ones(len(rows.item), np.float32)
    if rows.position is not None and not (is_impression := rows.position >= 0).all():
        items = rows.item[is_impression]
        relative_exposure = np.bincount(items)[items] * item_count / max(len(items), 1)
        weights[is_impression] = (1 + EXPOSURE_PRIOR) / (relative_exposure + EXPOSURE_PRIOR)
    return weights


class Timeline:
    """The training rows in MOMENTS stretches of equally many rows: a clock that no unit or stray date upsets."""

    def __init__(self, dataset: Dataset, half_lives: list[float], timed: bool) -> None:
        rows, self.half_lives, self.timed = dataset.train, np.array(half_lives), timed
        self.moment = np.zeros(len(rows.item), np.int16)
        """Of each row."""
        self.coarse_ranges: list[slice] = []
        """The bins of each coarse timestamp."""
        self.starts = np.zeros(MOMENTS + 1)
        """The time at which each moment starts; the last is the present. Unless `timed`, all is one moment."""
        if rows.time is not None:
            self.starts = np.sort(rows.time)[np.linspace(0, len(rows.item) - 1, MOMENTS + 1).astype(int)]
        self.span = float(np.ptp(np.quantile(self.starts, [0.01, 0.99]))) or 1.0
        if timed and rows.time is not None:
            self.moment = self.starts[1:-1].searchsorted(rows.time, "right").astype(np.int16)
            if dataset.breaks_time_ties:
                self._break_ties(rows)
        else:
            self.starts[:] = self.starts[0]

        if dataset.repeats:
            is_first = latest_of_pairs(-rows.owner[::-1], rows.item[::-1], rows.liked[::-1])[::-1]
        else:
            is_first = np.arange(len(rows.item)) < (rows.offsets[:-1] + FIRST_ROWS).repeat(rows.lengths)
        cells = rows.item, rows.liked * (2 - is_first.astype(np.int32)) * MOMENTS + self.moment
        shape = dataset.items + 1, KINDS * MOMENTS
        self.matrix = scipy.sparse.csr_matrix((compute_exposure_weights(rows, dataset.items), cells), shape)
        self.totals = self.matrix @ self._weights(MOMENTS)

    def counts(self, items: np.ndarray, cut: int = MOMENTS) -> np.ndarray:
        """Each item's MISSES, LIKES and FIRST_LIKES before the moment `cut`; then the same, decayed by each half-life.

        First likes are among a user's first rows, so they say what newcomers like. With repeats they are a user's
        first of the item, so they say how seldom it is had again.
        """
        return self.totals[items] if cut == MOMENTS else self.matrix[items] @ self._weights(cut)

    def _break_ties(self, rows: Events) -> None:
        """Where a timestamp spans more than MAX_TIED_BINS bins, move each user's rows of it to a random one of them.

        Otherwise all those rows fall in the last bin, and training sees no count before its cutoffs. The file's order
        is not used, as an export that is sorted by item would look like a trend.
        """
        assert rows.time is not None
        starts = self.starts[:-1]
        first_bins = starts.searchsorted(starts)
        bin_counts = starts.searchsorted(starts, "right") - first_bins
        is_coarse = bin_counts > MAX_TIED_BINS
        self.coarse_ranges = [slice(first, first + bin_counts[first]) for first in np.unique(first_bins[is_coarse])]
        (tied,) = (is_coarse[self.moment] & (rows.time == starts[self.moment])).nonzero()
        is_group_start = (np.diff(rows.owner[tied], prepend=-1) != 0) | (np.diff(self.moment[tied], prepend=-1) != 0)
        offsets = np.random.default_rng(0).integers(bin_counts[self.moment[tied[is_group_start]]])
        self.moment[tied] -= offsets[is_group_start.cumsum() - 1].astype(np.int16)

    def _weights(self, cut: int) -> np.ndarray:
        age = (cut - 1 - np.arange(MOMENTS))[:, None] / MOMENTS
        decays = (age >= 0) * 0.5 ** np.minimum(np.abs(age) / np.append([np.inf], self.half_lives), 40)
        for bins in self.coarse_ranges:
            if bins.start < cut:  # The order within a timestamp is random, so its rows decay alike.
                decays[:cut][bins] = decays[:cut][bins].mean(0)
        return np.einsum("kc,mh->kmhc", COUNTED_AS, decays).reshape(KINDS * MOMENTS, -1).astype(np.float32)
