"""The rows of a log of impressions that a model already knows, which cannot be used to judge it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from rllib_rec.blocks import in_blocks
from rllib_rec.data.events import Events
from rllib_rec.data.feedback import Feedback
from rllib_rec.data.log import Log
from rllib_rec.data.split import TEST, Partition
from rllib_rec.data.vocabulary import Vocabulary
from rllib_rec.evaluation.off_policy import Impressions
from rllib_rec.policy import Policy


class Shown(NamedTuple):
    """A log of impressions, with its own indices."""

    log: Log
    rows: Events


class Overlap:
    """Impressions beside what a model knows, by the impressions' users and the model's items. Others follow those."""

    def __init__(self, shown: Shown, known: Partition) -> None:
        users, items = Vocabulary(known.log.users["user"]), Vocabulary(known.log.items["item"].take(known.order))
        self.known, self.items = known, items.extended(shown.log.items["item"])
        self.users = users.extended(shown.log.users["user"]).indices(shown.log.users["user"])
        self.new = self.users >= len(users)
        self.rows = replace(shown.rows, item=self.items.indices(shown.log.items["item"])[shown.rows.item])

    def of_users(self, rows: Events) -> Events:
        return replace(rows, offsets=np.pad(rows.offsets, (0, int(self.new.sum())), "edge")).take(self.users)

    def holds_test_part(self) -> bool:
        test = self.known.logged(self.known.parts == TEST)
        return found_in(self.of_users(test), self.rows).sum() > len(test.item) / 2

    def unseen(self) -> Impressions:
        return unseen(self.rows, self.of_users(self.known.logged(self.known.parts <= self.known.through)))

    def lists(self, policy: Policy, k: int, repeats: bool, retired_mask: np.ndarray) -> np.ndarray:
        """`retired_mask` is by the item indices of the model's log."""
        history, mask = self.of_users(self.known.rows), retired_mask[self.known.order[: self.known.items]]

        def listed(block: np.ndarray) -> np.ndarray:
            feedback = Feedback.before_any(self.users[block])
            return policy.slate(history.take(block), feedback, k, repeats=repeats, mask=mask).items

        return np.concatenate(in_blocks(listed, len(self.users), self.known.items))


def found_in(rows: Events, others: Events) -> np.ndarray:
    """A mask of the `rows` whose user, item and, if both have them, time are those of one of the `others`."""
    width = int(max(rows.item.max(initial=0), others.item.max(initial=0))) + 1
    cells, other_cells = rows.cells(width), others.cells(width)
    found = pd.Index(cells).isin(other_cells)
    if rows.time is not None and others.time is not None and found.any():
        keys = pd.MultiIndex.from_arrays([cells[found], rows.time[found]])
        found[found] = keys.isin(pd.MultiIndex.from_arrays([other_cells, others.time]))
    return found


def unseen(rows: Events, known: Events) -> Impressions:
    """The `rows` that are not among the `known` rows of the same users."""
    assert rows.propensity is not None
    seen, timed = found_in(rows, known), rows.time is not None and known.time is not None
    if rows.time is not None and timed and seen.any() and known.liked.all():
        # The model learned from the clicks alone. To keep the misses of that time would understate every rate.
        seen |= rows.time <= rows.time[seen].max()
    kept = rows.where(~seen)
    draws = kept.lengths.astype(np.float64)
    if seen.any() and not timed:
        # Without times, a new draw of a known pair looks like a copy and goes too. That makes the other items
        # likelier than their propensities say, so as many rows as chance explains still count as draws.
        draws += (rows.lengths - kept.lengths) * min(_chance_matches(kept, known, rows.lengths) / seen.sum(), 1)
    return Impressions(kept.owner, kept.item, kept.liked, rows.propensity[~seen], draws)


def _chance_matches(kept: Events, known: Events, draws: np.ndarray) -> float:
    """The draws that would fall on known pairs, if each item is shown as often as it is to the users new to it."""
    items = int(max(kept.item.max(initial=0), known.item.max(initial=0))) + 1
    pairs = known.matrix(items)
    pairs.sum_duplicates()
    closed = pairs.sign().T @ draws
    return float(np.bincount(kept.item, minlength=items) / (draws.sum() - closed).clip(1) @ closed)
