"""What evaluation and serving ask of a recommender. The agent, its ranker alone and each baseline are one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rllib_rec.arrays import fill_cells, to_numpy, to_tensor, top_k
from rllib_rec.data.cases import NO_ITEM
from rllib_rec.data.events import Events, offsets_of
from rllib_rec.data.feedback import Feedback

Scorer = Callable[[Feedback], Tensor]
"""From the users' feedback so far to a new array of scores, users by items, which the caller may change."""


class Slate(NamedTuple):
    items: np.ndarray
    """Users by places, best first. NO_ITEM pads a list for which too few items are left."""
    scores: np.ndarray
    """The score with which each won its place."""
    all_scores: Tensor
    """Users by items, for the first place; minus infinity for what cannot be shown."""


class Policy(ABC):
    plans = False
    """Whether a place's scores depend on the items above it, so that a list must be filled place by place."""

    @abstractmethod
    def scorer(self, history: Events) -> Scorer:
        """For users with these histories. What stays the same throughout an episode is worked out once."""

    def scores(self, history: Events, feedback: Feedback) -> Tensor:
        return self.scorer(history)(feedback)

    @torch.no_grad()
    def slate(
        self,
        history: Events,
        feedback: Feedback,
        k: int,
        *,
        repeats: bool = False,
        session_repeats: bool = False,
        mask: np.ndarray | None = None,
        seeds: np.ndarray | None = None,
    ) -> Slate:
        """Each user's list of `k` items, or of the whole catalogue if that is smaller.

        Items of the history are allowed only with `repeats`, and items of the feedback only if they were liked and
        `session_repeats` is set. `mask` excludes more, for all users or with a row for each. Ties are broken by each
        user's entry of `seeds`, or else by their index, and so alike in any company.
        """
        scorer, seeds = self.scorer(history), feedback.user if seeds is None else seeds

        def masked(feedback: Feedback) -> Tensor:
            scores = scorer(feedback).contiguous()
            if not repeats:
                fill_cells(scores, history, -np.inf)
            if feedback.shown.size or feedback.overflow is not None:
                for rows in feedback.get_excluded(scores.shape[1], session_repeats):
                    fill_cells(scores, rows, -np.inf)
            if feedback.above is not None:
                _hide(scores, feedback.above)
            return scores if mask is None else scores.masked_fill_(to_tensor(mask, scores), -np.inf)

        scores = masked(feedback)
        places = [best_items(scores, 1 if self.plans else k, seeds)]
        while self.plans and len(places) < min(k, scores.shape[1]):
            newest = np.where(places[-1][0] == NO_ITEM, scores.shape[1], places[-1][0])
            above = newest if feedback.above is None else np.hstack([newest, feedback.above])
            feedback = feedback._replace(above=above)
            places.append(best_items(masked(feedback), 1, seeds))
        items, best = map(np.hstack, zip(*places, strict=True))
        return Slate(items, best, scores)


def best_items(scores: Tensor, k: int, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's `k` best items and their scores. Of equal scores the higher `lots` wins; minus infinity is NO_ITEM."""
    top = top_k(scores, k + 1)
    items, best = to_numpy(top), to_numpy(scores.gather(1, top))
    if not ((best[:, 1:] == best[:, :-1]) & (best[:, 1:] > -np.inf)).any():
        return np.where(best > -np.inf, items, NO_ITEM)[:, :k], best[:, :k]
    if best.shape[1] > k:
        # Only a tie for the last place needs lots for the whole catalogue.
        rows = np.flatnonzero((best[:, k] == best[:, k - 1]) & (best[:, k] > -np.inf))
        tied, last = to_numpy(scores[to_tensor(rows, scores)]), best[rows, k, None]
        claims = lots(seeds[rows, None], np.arange(scores.shape[1])) * (tied == last) + 2 * (tied > last).view(np.int8)
        items, best = items[:, :k].copy(), best[:, :k].copy()
        items[rows] = to_numpy(top_k(torch.from_numpy(claims), k))
        best[rows] = np.take_along_axis(tied, items[rows], 1)
    order = np.lexsort((-lots(seeds[:, None], items), -best))
    items, best = np.take_along_axis(items, order, 1), np.take_along_axis(best, order, 1)
    return np.where(best > -np.inf, items, NO_ITEM), best


def lots(seeds: np.ndarray, items: np.ndarray) -> np.ndarray:
    """A uniform draw from (0, 1] for each seed and item, which depends on nothing else."""
    drawn = _mixed(_mixed(seeds.astype(np.uint32) + np.uint32(1)) + items.astype(np.uint32) * np.uint32(0x9E3779B1))
    return ((drawn >> 8).view(np.int32) + 1).astype(np.float32) * np.float32(2**-24)


def _mixed(numbers: np.ndarray) -> np.ndarray:
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        numbers ^= numbers >> 15
        numbers *= np.uint32(multiplier)
    return numbers


def _hide(scores: Tensor, padded: np.ndarray) -> None:
    real = padded < scores.shape[1]
    fill_cells(scores, Events(offsets_of(real.sum(1)), padded[real], real[real]), -np.inf)
