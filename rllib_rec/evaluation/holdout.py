"""Per-user metrics on arbitrary held-out rows, for models whose catalogs may differ."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from rllib_rec.arrays import to_numpy, to_tensor
from rllib_rec.blocks import in_blocks
from rllib_rec.config import Config
from rllib_rec.config.evaluation import K
from rllib_rec.data.cases import NO_ITEM, distinct
from rllib_rec.data.events import Events
from rllib_rec.data.feedback import Feedback
from rllib_rec.evaluation.metrics import Metric, list_metrics
from rllib_rec.policy import Policy, Slate


class Holdout(NamedTuple):
    """Entry `k` of `history` and of `targets` belongs to `users[k]`.

    The metrics take `item_indices`: the index here of each item of the policy's catalog, or -1.
    """

    users: np.ndarray
    history: Events
    targets: Events
    repeats: bool
    excluded_items: np.ndarray
    """A mask over the catalog of the items that cannot be recommended."""

    @classmethod
    def from_mask(
        cls, rows: Events, target_mask: np.ndarray, repeats: bool, excluded_items: np.ndarray, config: Config
    ) -> Self:
        """The rows outside `target_mask` are the history. Targets that no model could recommend are dropped."""
        history, targets = rows.where(~target_mask), rows.where(target_mask & ~excluded_items[rows.item])
        if not repeats:
            history, item_count = distinct(history), len(excluded_items)
            targets = targets.where(~np.isin(targets.cells(item_count), history.cells(item_count), kind="sort"))
        rng = np.random.default_rng(config.split.seed)
        users = rng.permutation(np.flatnonzero(targets.lengths))[: config.evaluation.max_users]
        return cls(users, history.take(users), targets.take(users), repeats, excluded_items)

    @property
    def has_ranked_impressions(self) -> bool:
        """Whether most targets have a list position, and some user has both a click and a miss."""
        targets, like_counts = self.targets, self.targets.like_counts
        has_positions = targets.position is not None and np.mean(targets.position >= 0) > 0.5
        return bool(has_positions and np.any(like_counts * (targets.lengths - like_counts)))

    def compute_ndcg(self, policy: Policy, item_indices: np.ndarray) -> Metric:
        """Full-catalog NDCG@10. A liked item that the policy does not know is a miss."""

        def rank_block(block: np.ndarray) -> np.ndarray:
            items = self._build_slate(policy, item_indices, block).items
            return np.where(items == NO_ITEM, NO_ITEM, item_indices[items])

        lists = np.concatenate(in_blocks(rank_block, len(self.users), len(item_indices)))
        return list_metrics(lists, distinct(self.targets.likes()), len(self.excluded_items), [K])[f"full_ndcg_at_{K}"]

    def compute_auc(self, policy: Policy, item_indices: np.ndarray) -> Metric:
        """How often a clicked impression outscores an unclicked one of the same user. Unknown items rank last."""
        policy_indices = self._invert_indices(item_indices)

        def score_block(block: np.ndarray) -> np.ndarray:
            scores, targets = self._build_slate(policy, item_indices, block).all_scores, self.targets.take(block)
            columns = policy_indices[targets.item]
            flat_indices = targets.owner.astype(np.int64) * scores.shape[1] + columns.clip(0)
            return np.where(columns < 0, -np.inf, to_numpy(scores.take(to_tensor(flat_indices, scores))))

        scores = np.concatenate(in_blocks(score_block, len(self.users), len(item_indices)))
        return compute_impression_auc(self.targets, scores)

    def _build_slate(self, policy: Policy, item_indices: np.ndarray, block: np.ndarray) -> Slate:
        history = self.history.take(block)
        history = replace(history, item=self._invert_indices(item_indices)[history.item])
        mask = (item_indices < 0) | self.excluded_items[item_indices]
        feedback = Feedback.before_any(self.users[block])
        return policy.slate(history.where(history.item >= 0), feedback, K, repeats=self.repeats, mask=mask)

    def _invert_indices(self, item_indices: np.ndarray) -> np.ndarray:
        policy_indices = np.full(len(self.excluded_items), -1, np.int32)
        policy_indices[item_indices[item_indices >= 0]] = np.flatnonzero(item_indices >= 0)
        return policy_indices


def compute_impression_auc(impressions: Events, scores: np.ndarray) -> Metric:
    """The Mann-Whitney AUC within each user, with the mean click rate of each `position` subtracted from the clicks.

    Without that, position bias would favor the model that ordered the lists. Each user's pair count is divided by
    their squared row count, so that no user's weight exceeds 1/4.
    """
    user_indices, row_counts, click_counts = impressions.owner, impressions.lengths, impressions.like_counts
    residuals = pd.Series(impressions.liked, dtype=float)
    if impressions.position is not None:
        residuals -= residuals.groupby(impressions.position).transform("mean")
    centered_ranks = pd.Series(scores).groupby(user_indices).rank() - (row_counts[user_indices] + 1) / 2
    pair_counts = click_counts * (row_counts - click_counts)
    concordant_counts = pair_counts / 2 + np.bincount(user_indices, residuals * centered_ranks, len(impressions))
    return Metric(concordant_counts / row_counts**2, pair_counts / row_counts**2)
