import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from rllib_rec.config.data import Synthetic
from rllib_rec.data.synthetic import synthetic_log
from rllib_rec.errors import UserError


@pytest.fixture(scope="module")
def log():
    return synthetic_log(Synthetic())


@pytest.mark.parametrize(
    ("users", "items", "rows"), [(10, 20, 100), (100, 20, 100), (10, 5000, 101), (3000, 200, 290_000)]
)
def test_has_exactly_the_rows_asked_for_and_no_repeats(users, items, rows):
    log = synthetic_log(Synthetic(users=users, items=items, rows=rows))
    assert len(set(zip(log.user.tolist(), log.item.tolist(), strict=True))) == len(log.user) == rows
    assert np.array_equal(np.unique(log.user), np.arange(users))
    assert np.array_equal(np.unique(log.item), np.arange(len(log.items)))
    assert (np.diff(log.user) >= 0).all()
    assert set(log.rating) <= {1, 2, 3, 4, 5}


def test_the_seed_decides_the_log(log):
    assert synthetic_log(Synthetic()).fingerprint() == log.fingerprint()
    assert synthetic_log(Synthetic(seed=1)).fingerprint() != log.fingerprint()


def test_has_long_tails_and_dislikes(log):
    for counts in (np.bincount(log.user), np.bincount(log.item)):
        assert counts.max() > 4 * np.median(counts)
    assert 0.3 < np.mean(log.rating <= 3) < 0.6


def test_neighbours_predict_a_held_out_like_better_than_popularity(log):
    liked = log.rating > 3
    held_out = np.random.default_rng(0).random(len(liked)) < 0.2
    likes = np.zeros((len(log.users), len(log.items)))
    likes[log.user[liked & ~held_out], log.item[liked & ~held_out]] = 1

    def hit_rate(scores):
        top = np.argsort(np.where(likes > 0, np.inf, -scores))[log.user[liked & held_out], :10]
        return (top == log.item[liked & held_out, None]).any(axis=1).mean()

    assert hit_rate(likes @ likes.T @ likes) > 2 * hit_rate(likes.sum(axis=0))


def test_the_latest_like_says_more_about_the_next_than_the_first_does(log):
    genres = [set(names) for names in log.items["genres"].to_pylist()]
    histories = [log.item[(log.user == user) & (log.rating > 3)] for user in range(len(log.users))]
    recent, early = (np.mean([bool(genres[h[at]] & genres[h[-1]]) for h in histories]) for at in (-2, 0))
    assert recent > early + 0.15


@pytest.mark.parametrize("rows", [599, 120_001])
def test_an_impossible_size_is_refused_with_the_possible_ones(rows):
    with pytest.raises(UserError, match="600 to 120,000 rows"):
        synthetic_log(Synthetic(rows=rows))


def test_times_follow_the_rows_and_the_last_tenth_has_known_and_new_users():
    log = synthetic_log(Synthetic())
    assert (np.diff(log.time)[np.diff(log.user) == 0] >= 0).all()
    late = log.time > np.quantile(log.time, 0.9)
    is_new = ~np.isin(np.unique(log.user[late]), log.user[~late])
    assert 0.02 < is_new.mean() < 0.5


def test_the_rows_are_those_that_format_1_stored():
    log = synthetic_log(Synthetic(users=30, items=24, rows=300))
    record = json.loads((Path(__file__).parents[1] / "stored/format_1/run/run.json").read_text())
    assert replace(log, time=None).fingerprint() == record["fingerprint"]
