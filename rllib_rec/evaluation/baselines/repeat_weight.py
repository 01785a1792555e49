"""With `data.repeats`, let any baseline rank a user's own items lower, as the ranker can learn to."""

from typing import Any

import numpy as np
from torch import Tensor

from rllib_rec.arrays import to_tensor
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events
from rllib_rec.data.feedback import Feedback
from rllib_rec.evaluation.baselines.base import Baseline
from rllib_rec.policy import Policy, Scorer

REPEAT_WEIGHT = "repeat_weight"
REPEAT_WEIGHTS = [0, 0.1, 0.25, 0.5, 0.75, 1]
FLOOR_MARGIN = 1e-3


def build_baseline(cls: type[Baseline], dataset: Dataset, **arguments: Any) -> Policy:
    repeat_weight = arguments.pop(REPEAT_WEIGHT, 1)
    policy = cls(dataset, **arguments)
    return policy if repeat_weight == 1 else RepeatWeightedPolicy(policy, repeat_weight)


class RepeatWeightedPolicy(Policy):
    """Scales the scores of the items in a user's history or feedback by `weight`.

    The origin of the scale is just below the user's lowest score, so `weight=0` ranks those items last.
    """

    def __init__(self, policy: Policy, weight: float) -> None:
        self.policy, self.weight, self.plans = policy, weight, policy.plans

    def scorer(self, history: Events) -> Scorer:
        scorer = self.policy.scorer(history)

        def compute_scores(feedback: Feedback) -> Tensor:
            scores = scorer(feedback)
            # A baseline may exclude an item by a score of minus infinity.
            lowest, highest = scores.nan_to_num(neginf=np.inf).amin(1), scores.amax(1)
            floors = lowest - FLOOR_MARGIN * (highest - lowest + lowest.abs()).clamp(min=1e-9)
            impressions = feedback.rows(feedback.shown < scores.shape[1])
            users = to_tensor(np.concatenate([history.owner, impressions.owner], dtype=np.int64), scores)
            items = to_tensor(np.concatenate([history.item, impressions.item], dtype=np.int64), scores)
            own_scores = scores[users, items]
            scores[users, items] = floors[users].lerp(own_scores, self.weight).where(own_scores.isfinite(), own_scores)
            return scores

        return compute_scores
