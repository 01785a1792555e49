"""Lists for very many users. Those who are alike share a shortlist of items, and only those are scored."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from rllib_rec.algorithms.agent import Agent
from rllib_rec.arrays import fill_cells, to_numpy, top_k
from rllib_rec.blocks import in_blocks, in_threads
from rllib_rec.data.cases import NO_ITEM
from rllib_rec.data.events import Events
from rllib_rec.data.feedback import Feedback
from rllib_rec.models.ranker import Ranker
from rllib_rec.policy import Slate, best_items

LONGEST_SHARE = 0.2
# Shortlists are long enough for this share of a sample's lists to be exact: a margin over the 99% that is promised.
SAMPLE, EXACT_SHARE = 2000, 0.997
USERS_PER_GROUP, MEMBERS_SCORED, PROBES, BLOCK_USERS = 4000, 32, 64, 512
# An item's claim on a group's shortlist is its mean score there plus this many standard deviations.
OPTIMISM = 2.5

Lists = tuple[np.ndarray, np.ndarray]
"""Items and scores, users by places."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """The users are those of `rows`; the rest is as `Policy.slate` takes it."""

    agent: Agent
    rows: Events
    items: int
    k: int
    repeats: bool
    mask: np.ndarray | None

    @torch.inference_mode()
    def slate(self, users: np.ndarray) -> Slate:
        history, feedback = self.rows.take(users), Feedback.before_any(users)
        return self.agent.slate(history, feedback, self.k, repeats=self.repeats, mask=self.mask)

    def exact(self, users: np.ndarray) -> Lists:
        return joined(in_blocks(lambda block: self.slate(users[block])[:2], len(users), self.items))


class Shortlists:
    """Users are grouped by k-means on their scores for a few items. Each group orders the catalogue its own way."""

    def __init__(self, job: Job, ranker: Ranker) -> None:
        self.job, self.ranker, self.random = job, ranker, np.random.default_rng(0)
        self.allowed = np.ones(job.items, bool) if job.mask is None else ~job.mask

    def lists(self, advance: Callable[[int], None]) -> Lists | None:
        """None where shortlists that keep the lists would be too long to save time."""
        job = self.job
        sample = self.random.choice(len(job.rows), SAMPLE, replace=False)
        exact = job.exact(sample)[0]
        if (exact == NO_ITEM).any():
            return None
        group = self._groups(self.random.permutation(np.unique(exact))[:PROBES])
        group = np.unique(group, return_inverse=True)[1]
        members = np.split(np.argsort(group, kind="stable"), np.bincount(group).cumsum()[:-1])
        scored = [self.random.permutation(users)[:MEMBERS_SCORED] for users in members]
        orders = in_threads(self._order, scored)
        length = self._length(sample, exact, [orders[number] for number in group[sample]])
        if length > LONGEST_SHARE * job.items:
            return None
        logger.warning(
            f"Scoring shortlists of {length:,} items, which keeps over 99% of lists exact. --exact scores all."
        )
        blocks = [
            (users[start : start + BLOCK_USERS], order[:length])
            for users, order in zip(members, orders, strict=True)
            for start in range(0, len(users), BLOCK_USERS)
        ]

        def listed(block: tuple[np.ndarray, np.ndarray]) -> Lists:
            advance(len(block[0]))
            return self._among(*block)

        items, scores = joined(in_threads(listed, blocks))
        back = np.argsort(np.concatenate(members))
        return items[back], scores[back]

    def _groups(self, probes: np.ndarray) -> np.ndarray:
        from sklearn.cluster import KMeans

        def taste(users: np.ndarray) -> np.ndarray:
            scores = self.ranker.scorer(self.job.rows.take(users), probes)(Feedback.before_any(users))
            return to_numpy(scores - scores.mean(1, keepdim=True))

        users = len(self.job.rows)
        tastes = np.concatenate(in_threads(taste, np.array_split(np.arange(users), users // BLOCK_USERS + 1)))
        groups = users // USERS_PER_GROUP + 1
        clusters = KMeans(groups, init="random", n_init=1, max_iter=20, random_state=0)
        return clusters.fit(self.random.choice(tastes, 100 * groups)).predict(tastes)

    def _order(self, users: np.ndarray) -> np.ndarray:
        """Scores count from the last place of each user's own list."""
        history, feedback = self.job.rows.take(users), Feedback.before_any(users)
        scores = self.ranker.scores(history, feedback)
        leads = to_numpy(scores - scores.gather(1, top_k(scores, self.job.k)[:, -1:]))
        claims = np.where(self.allowed, leads.mean(0) + OPTIMISM * leads.std(0), -np.inf)
        return np.argsort(-claims)[: int(LONGEST_SHARE * len(claims))].astype(np.int32)

    def _length(self, sample: np.ndarray, exact: np.ndarray, orders: list[np.ndarray]) -> int:
        owner, tied = self.ranker.tied_items(self.job.rows.take(sample))
        needed = []
        for user, (items, order) in enumerate(zip(exact, orders, strict=True)):
            items = np.setdiff1d(items, tied[owner == user])
            (places,) = np.isin(order, items).nonzero()
            needed.append(int(places.max(initial=0)) + 1 if len(places) == len(items) else self.job.items)
        return max(int(np.quantile(needed, EXACT_SHARE, method="higher")), self.job.k)

    @torch.inference_mode()
    def _among(self, users: np.ndarray, shortlist: np.ndarray) -> Lists:
        job, history = self.job, self.job.rows.take(users)
        chosen = np.zeros(job.items + 1, bool)
        chosen[shortlist] = chosen[self.ranker.tied_items(history)[1]] = True
        (candidates,) = (chosen := chosen[:-1] & self.allowed).nonzero()
        scores = self.ranker.scorer(history, candidates)(Feedback.before_any(users))
        if not job.repeats:
            seen = history.where(chosen[history.item])
            fill_cells(scores, Events(seen.offsets, (chosen.cumsum() - 1)[seen.item], seen.liked), -np.inf)
        columns, best = best_items(scores, job.k, users)
        items = np.where(columns == NO_ITEM, NO_ITEM, candidates[columns])
        # A user who has seen nearly all of the shortlist must not get a short list.
        if len(short := np.flatnonzero(columns[:, -1] == NO_ITEM)):
            items[short], best[short] = job.slate(users[short])[:2]
        return items, best


def joined(lists: list[Lists]) -> Lists:
    items, scores = map(np.concatenate, zip(*lists, strict=True))
    return items, scores
