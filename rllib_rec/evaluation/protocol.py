"""Put held-out cases to a policy. The agent and every baseline go through this same code."""

import numpy as np

from rllib_rec.blocks import in_blocks
from rllib_rec.config import Config
from rllib_rec.data.cases import Cases
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.feedback import Feedback
from rllib_rec.evaluation.episodes import episode_returns
from rllib_rec.evaluation.metrics import Metric, list_metrics, sampled_metrics, sampled_ranks
from rllib_rec.policy import Policy


def measure(policy: Policy, cases: Cases, dataset: Dataset, config: Config, episode_users: int) -> dict[str, Metric]:
    returns = episode_returns(policy, cases, dataset, config, episode_users)
    return ranking_metrics(policy, cases, dataset, config) | {"episode_return": returns}


def ranking_metrics(policy: Policy, cases: Cases, dataset: Dataset, config: Config) -> dict[str, Metric]:
    """Of one list for each user, made as a server would make it."""
    cutoffs = config.evaluation.cutoffs

    def ranked(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        block = cases.take(places)
        feedback = Feedback.before_any(block.users)
        slate = policy.slate(block.history, feedback, max(cutoffs), repeats=dataset.repeats, seeds=block.seeds)
        return sampled_ranks(slate.all_scores, block), slate.items

    ranks, lists = map(np.concatenate, zip(*in_blocks(ranked, len(cases.users), dataset.items), strict=True))
    return sampled_metrics(ranks, cases.positives) | list_metrics(lists, cases.positives, dataset.items, cutoffs)
