"""What a held-out part asks of a model: users, their histories, and the likes to find."""

from dataclasses import dataclass

import numpy as np

from rllib_rec.data.events import Events
from rllib_rec.data.log import latest_of_pairs

NEGATIVES = 99
NO_ITEM = -1


@dataclass(frozen=True)
class Cases:
    """Entry `k` of each `Events` belongs to `users[k]`. The order is random, so the first few are a fair sample."""

    users: np.ndarray
    history: Events
    """What the model is given before it ranks."""
    positives: Events
    """The held-out likes, each item once. An item that no model could know is at or past `Dataset.items`."""
    negatives: np.ndarray
    """A row for each positive, padded with NO_ITEM where too few items are left."""
    episode_history: Events
    episode_positives: Events
    """Of known items only."""
    seeds: np.ndarray
    """Each user's seed for breaking ties."""

    def take(self, places: np.ndarray) -> Cases:
        offsets, rows = self.positives.row_numbers(places)
        return Cases(
            self.users[places],
            self.history.take(places),
            self.positives.select(offsets, rows),
            self.negatives[rows],
            self.episode_history.take(places),
            self.episode_positives.take(places),
            self.seeds[places],
        )


def distinct(rows: Events) -> Events:
    """Each user's latest like of each item, or else their latest row of it."""
    return rows.where(latest_of_pairs(rows.owner, rows.item, rows.liked))


def sample_negatives(
    candidates: np.ndarray, excluded: list[Events], owner: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """For each entry of the sorted `owner`, NEGATIVES distinct items that `candidates` marks, less their `excluded`."""
    negatives = np.full((len(owner), NEGATIVES), NO_ITEM, np.int32)
    bounds = np.searchsorted(owner, np.arange(len(excluded[0]) + 1))
    pool = np.flatnonzero(candidates)
    first, *rest = (rows.where(rows.item < len(candidates)).matrix(len(candidates)) for rows in excluded)
    own = sum(rest, first)[:, pool]
    own.sum_duplicates()
    places = _distinct_places(len(pool) - np.diff(own.indptr)[owner], random)
    for user in np.flatnonzero(np.diff(bounds)):
        others = np.delete(pool, own.indices[own.indptr[user] : own.indptr[user + 1]])
        cases = slice(bounds[user], bounds[user + 1])
        negatives[cases, : len(others)] = others[places[cases, : len(others)]]
    return negatives


def _distinct_places(sizes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A row of NEGATIVES distinct numbers below each size; 0, 1, 2, ... where there is no choice."""
    places = np.tile(np.arange(NEGATIVES, dtype=np.int32), (len(sizes), 1))
    unsettled = np.flatnonzero(sizes > NEGATIVES)
    drawn = (random.random((len(unsettled), NEGATIVES)) * sizes[unsettled, None]).astype(np.int32)
    while len(unsettled):
        drawn.sort(axis=1)
        places[unsettled] = drawn
        row, column = np.nonzero(drawn[:, 1:] == drawn[:, :-1])
        drawn[row, column] = random.integers(sizes[unsettled[row]])
        again = np.unique(row)
        unsettled, drawn = unsettled[again], drawn[again]
    return places
