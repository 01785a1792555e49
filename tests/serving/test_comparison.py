from copy import deepcopy

import numpy as np
import pytest
import scipy.stats
import torch
from sklearn.metrics import roc_auc_score

from rllib_rec.config import Config
from rllib_rec.data.dataset import prepare
from rllib_rec.data.events import Events
from rllib_rec.evaluation.episodes import episode_returns
from rllib_rec.evaluation.holdout import Holdout, compute_impression_auc
from rllib_rec.evaluation.metrics import Metric
from rllib_rec.policy import Policy
from rllib_rec.serving.comparison import MetricDifference, ModelComparison, _measure_actors
from tests.serving.support import trained
from tests.support import histories


class FixedScores(Policy):
    def __init__(self, *scores):
        self.fixed_scores = torch.tensor(scores, dtype=torch.float32)

    def scorer(self, history):
        return lambda _: self.fixed_scores.repeat(len(history), 1)


def make_impressions(clicks, has_positions):
    """`clicks` has shape (user_count, list_length)."""
    positions = np.tile(np.arange(clicks.shape[1]), len(clicks))
    offsets = np.arange(len(clicks) + 1) * clicks.shape[1]
    return Events(offsets, positions, clicks.ravel(), position=positions if has_positions else None)


def test_with_many_users_the_interval_is_that_of_a_paired_t_test():
    previous, new = np.random.default_rng(0).random((2, 20_000))
    difference = MetricDifference.from_metrics(Metric(previous, np.ones(20_000)), Metric(new, np.ones(20_000)))
    expected = scipy.stats.ttest_rel(new, previous).confidence_interval()
    assert (difference.low, difference.high) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("user_count", "loser_count", "expected"), [(19, 19, False), (20, 20, True), (500, 1, False)])
def test_a_few_users_do_not_decide_the_verdict(user_count, loser_count, expected):
    ones = np.ones(user_count)
    metric_pair = Metric(ones, ones), Metric(1.0 * (np.arange(user_count) >= loser_count), ones)
    assert ModelComparison.from_metrics("the old one", {"NDCG@10": metric_pair}).is_clearly_worse == expected


def test_the_auc_of_each_user_is_that_of_scikit_learn():
    rng = np.random.default_rng(0)
    clicks, scores = rng.random((5, 40)) < 0.3, rng.integers(6, size=(5, 40))
    auc = compute_impression_auc(make_impressions(clicks, False), scores.ravel())
    np.testing.assert_allclose(auc.totals / auc.counts, [*map(roc_auc_score, clicks, scores, strict=True)])


def test_position_bias_does_not_favor_the_model_that_ordered_the_lists():
    rng, rejection_count = np.random.default_rng(0), 0
    for _ in range(100):
        # Clicks depend on the position and the user alone, so no model is better than another.
        clicks = rng.random((300, 10)) < rng.random((300, 1)) / np.arange(1, 11)
        impressions = make_impressions(clicks, True)
        metric_pair = [compute_impression_auc(impressions, each) for each in (-impressions.position, rng.random(3000))]
        rejection_count += ModelComparison.from_metrics("the old one", {"AUC": metric_pair}).is_clearly_worse
    assert rejection_count <= 6
    assert compute_impression_auc(make_impressions(clicks, False), -impressions.position).mean > 0.7


def test_a_holdout_maps_catalogs_and_skips_known_and_excluded_items():
    rows, excluded_items = histories([0, 0, 1, 2, 3, 4], misses=[4]), np.arange(5) == 1
    holdout = Holdout.from_mask(rows, np.arange(6) > 0, False, excluded_items, Config())
    # The policy lacks item 3 and has one that the log lacks. Its list is 4, 2.
    policy, item_indices = FixedScores(1, 2, 3, 4, 5), np.array([2, 4, 1, 0, -1])
    second_gain = 1 / np.log2(3)
    assert holdout.compute_ndcg(policy, item_indices).mean == pytest.approx(second_gain / (1 + second_gain))
    assert holdout.compute_auc(policy, item_indices).mean == 0
    assert holdout.compute_auc(FixedScores(2, 1, 3, 4, 5), item_indices).mean == pytest.approx(0.5)


def test_the_old_actor_is_measured_on_the_new_ranker():
    config, old_agent, log = trained(plans=True)
    new_agent, dataset = deepcopy(old_agent), prepare(log, config)
    new_agent.actor.network[-1].weight.zero_()
    new_agent.acting.fill_(False)
    expected = [
        episode_returns(policy, dataset.validation, dataset, config, config.evaluation.episode_users).mean
        for policy in (old_agent, old_agent.ranker)
    ]
    assert [metric.mean for metric in _measure_actors(old_agent, new_agent, log, config)] == expected
    assert expected[0] != expected[1]
