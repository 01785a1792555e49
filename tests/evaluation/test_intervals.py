import numpy as np
import pytest
from scipy import stats

from rllib_rec.evaluation.intervals import Result, comparison
from rllib_rec.evaluation.jackknife import Ratio, compute_difference, compute_interval
from rllib_rec.evaluation.metrics import Metric


def compare_totals(policy, baseline, counts=None):
    counts = np.ones(len(policy)) if counts is None else counts
    models = (
        {name: Result({"hr": Metric(totals, counts)}, "")} for name, totals in [("policy", policy), ("ease", baseline)]
    )
    return comparison(*models).iloc[0]


@pytest.mark.parametrize("event_count", [0, 1, 3, 20])
def test_rare_events_get_the_exact_poisson_interval(event_count):
    user_count = 100_000
    ratio = Ratio((np.arange(user_count) < event_count).astype(float), np.ones(user_count), 1, 0)
    expected = [np.nan_to_num(stats.gamma.ppf(0.025, event_count)), stats.gamma.ppf(0.975, event_count + 1)]
    assert np.multiply(compute_interval(ratio)[1:], user_count) == pytest.approx(expected, abs=0.01)


def test_influence_is_the_change_from_removing_a_user():
    ratio = Ratio(np.array([6.0, 1, 0, 0]), np.array([8.0, 1, 1, 0]), 1, 1)
    assert ratio.influence == pytest.approx([0.7 - 1 / 2, 0.7 - 6 / 9, 0.7 - 7 / 9, 0])


@pytest.mark.parametrize("user_count", [1, 2, 10, 50, 1000])
@pytest.mark.parametrize("rate", [0.004, 0.05, 0.5, 0.98])
def test_coverage_of_a_hit_rate_is_at_least_95_percent(user_count, rate):
    """Exact: the sum of the binomial probabilities of the hit counts whose interval contains the rate."""
    coverage, distribution = 0, stats.binom(user_count, rate)
    for hit_count in range(int(distribution.ppf(0.001)), int(distribution.ppf(0.999)) + 1):
        hits = (np.arange(user_count) < hit_count).astype(float)
        _, low, high = compute_interval(Ratio(hits, np.ones(user_count), 1, 1))
        coverage += distribution.pmf(hit_count) * (low <= rate <= high)
    assert coverage >= 0.95


@pytest.mark.parametrize("value", [0.0, 1.0])
@pytest.mark.parametrize("user_count", [1, 20])
def test_equal_samples_give_no_zero_width_interval(user_count, value):
    row = compare_totals(np.full(user_count, value), np.full(user_count, value))
    assert 0 <= row["hr_low"] < row["hr_high"] <= 1
    assert row["hr_high"] - row["hr_low"] >= 1 - 0.025 ** (1 / user_count)  # Clopper-Pearson
    assert row["hr_diff_low"] < 0 < row["hr_diff_high"]


@pytest.mark.parametrize("user_count", [1, 2, 3, 4, 5])
def test_unanimous_users_are_not_significant_where_the_sign_test_is_not(user_count):
    assert compare_totals(np.ones(user_count), np.zeros(user_count))["hr_diff_low"] < 0


@pytest.mark.parametrize("heavy_count", [100, 1000, 100_000])
def test_one_heavy_user_does_not_decide_a_difference(heavy_count):
    counts, baseline = np.array([heavy_count] + [1] * 500), np.arange(501) % 2.0
    policy = baseline.copy()
    policy[[0, 2, 4, 6]] = heavy_count, 1, 1, 1
    row = compare_totals(policy, baseline, counts)
    assert row["hr_diff_low"] < 0 < row["hr_diff"]


def test_one_user_with_many_events_does_not_make_a_difference_significant():
    row_counts, baseline = np.full(500, 1000.0), np.full(500, 50.0)
    policy = baseline + np.resize([3.4, -3], 500)
    assert compute_difference(Ratio(policy, row_counts, 1, 0), Ratio(baseline, row_counts, 1, 0))[1] < 0
    policy[0] = 1000
    assert compute_difference(Ratio(policy, row_counts, 1, 0), Ratio(baseline, row_counts, 1, 0))[1] < 0


@pytest.mark.parametrize(("user_count", "rate", "count_sigma"), [(8, 0.4, 0), (300, 0.01, 0), (60, 0.5, 2)])
def test_equal_models_rarely_differ(user_count, rate, count_sigma):
    rng, difference_count = np.random.default_rng(0), 0
    for _ in range(200):
        counts = np.ceil(rng.lognormal(0, count_sigma, user_count))
        ratios = [Ratio(counts * (rng.random(user_count) < rate), counts, 1, 1) for _ in range(2)]
        _, low, high = compute_difference(*ratios)
        difference_count += not low <= 0 <= high
    assert difference_count <= 10
