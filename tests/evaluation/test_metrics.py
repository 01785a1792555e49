from math import log2
from types import SimpleNamespace

import numpy as np
import pytest

from rllib_rec.config.loading import load_config
from rllib_rec.data.cases import NO_ITEM, Cases
from rllib_rec.evaluation.episodes import episode_returns
from rllib_rec.evaluation.intervals import Result, comparison
from rllib_rec.evaluation.metrics import Metric
from rllib_rec.evaluation.protocol import ranking_metrics
from tests.evaluation.support import Fixed
from tests.support import histories, tiny


def cases(history, positives, negatives):
    users = np.arange(len(positives))
    return Cases(users, history, positives, np.array(negatives), history, positives, users)


def means(policy, held_out, items, changes=None, repeats=False):
    dataset = SimpleNamespace(items=items, repeats=repeats)
    metrics = ranking_metrics(policy, held_out, dataset, load_config(changes))
    return {name: metric.mean for name, metric in metrics.items()}


def test_metrics_equal_hand_worked_values():
    # Item 0 scores highest, and item 40 is unknown. The other likes rank 1, 3 and 11 among their negatives.
    negatives = [range(20, 32), [1, 3, *range(20, 29), NO_ITEM], range(20, 32), [*range(10), 20, 21]]
    held_out = cases(histories([0, 2], [], misses=[2]), histories([1, 4, 40], [15]), negatives)
    # The first user's list starts 1, 3, 4: the known like and the known miss are both left out.
    first = (1 + 1 / log2(4)) / (1 + 1 / log2(3) + 1 / log2(4))
    assert means(Fixed(-np.arange(40)), held_out, 40, {"evaluation.k": [50]}) == pytest.approx(
        {
            "hr_at_10": 2 / 4,
            "dcg_at_10": (1 + 1 / log2(4)) / 4,
            "full_hr_at_10": 1 / 2,
            "full_ndcg_at_10": first / 2,
            "recall_at_10": 2 / 3 / 2,
            "mrr_at_10": 1 / 2,
            "full_hr_at_50": 1,
            "full_ndcg_at_50": (first + 1 / log2(17)) / 2,
            "recall_at_50": (2 / 3 + 1) / 2,
            "mrr_at_50": (1 + 1 / 16) / 2,
            "coverage": 12 / 40,
        }
    )


def test_with_repeats_an_old_item_can_be_a_hit():
    held_out = cases(histories([0, 1]), histories([1]), [range(20, 32)])
    assert means(Fixed(-np.arange(40)), held_out, 40, repeats=True)["mrr_at_10"] == 1 / 2


@pytest.mark.parametrize("positive", [0, 99])
def test_a_constant_score_hits_one_time_in_ten(positive):
    negatives = [np.delete(np.arange(100), positive)] * 5000
    found = means(Fixed(np.ones(100)), cases(histories(*[[]] * 5000), histories(*[[positive]] * 5000), negatives), 100)
    assert found["hr_at_10"] == found["full_hr_at_10"] == pytest.approx(0.1, abs=0.013)


def test_scores_that_are_not_numbers_hit_nothing():
    found = means(Fixed(np.full(40, np.nan)), cases(histories([]), histories([0]), [range(1, 20)]), 40)
    assert found["hr_at_10"] == found["full_hr_at_10"] == 0


def test_an_episode_stops_counting_when_the_user_leaves():
    config, dataset = tiny({"env.patience": 2})
    held_out = cases(histories([], []), histories([0, 2, 5], [1, 3, 5, 7, 9, 11]), [[159]] * 9)
    returns = episode_returns(Fixed(-np.arange(160)), held_out, dataset, config, 2)
    assert returns.totals.tolist() == [2, 5]


def test_intervals_match_the_normal_formula_and_pairing_narrows_them():
    base = np.random.default_rng(0).normal(0.5, 0.2, 2000)

    def results(**leads):
        return {name: Result({"hr": Metric(base + lead, np.ones(2000))}, "") for name, lead in leads.items()}

    baselines = results(weak=-0.1, strong=0) | {"skipped": Result({}, "")}
    table = comparison(results(policy=0.002, supervised=0.005), baselines)
    policy = table.iloc[0]
    assert policy["hr_high"] - policy["hr_low"] == pytest.approx(2 * 1.96 * 0.2 / 2000**0.5, rel=0.1)
    assert policy["hr_versus"] == "strong"
    for column, lead in [("hr_diff", 0.002), ("hr_over_supervised", -0.003)]:
        # The paired differences have no variance, which leaves the Poisson bound on one unobserved user.
        margin = -np.log(0.025) * (base**3).sum() / (base**2).sum() / 2000
        assert policy[column] == pytest.approx(lead)
        assert lead - policy[f"{column}_low"] == pytest.approx(margin, rel=0.05)
        assert 0.95 * margin < policy[f"{column}_high"] - lead < 1.25 * margin
    assert np.isnan(table.iloc[-1]["hr"])
