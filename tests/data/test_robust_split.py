"""No single user and no coarse timestamp determines a split, a metric or the ranker."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rllib_rec.config.loading import load_config
from rllib_rec.data.cutoffs import compute_cutoffs
from rllib_rec.data.dataset import prepare, prepare_test_cases
from rllib_rec.data.outliers import compute_count_limit, truncate_outlier_users
from rllib_rec.data.popularity import KINDS, LIKES, MOMENTS, Timeline
from rllib_rec.data.sources import load_log
from rllib_rec.data.split import Partition, settled
from rllib_rec.errors import UserError
from rllib_rec.evaluation.protocol import ranking_metrics
from tests.rankers import trained
from tests.support import histories

ROW_COUNT = 800


def make_clustered_frame():
    """80 users each like 10 of the 15 items of their cluster. A row's time is its index."""
    rng = np.random.default_rng(0)
    rows = [(user, user % 4 * 15 + item) for user in range(80) for item in rng.permutation(15)[:10]]
    return pd.DataFrame(rng.permutation(rows), columns=["user", "item"]).assign(timestamp=np.arange(float(ROW_COUNT)))


def add_user(frame, user, items, start_time, end_time):
    times = np.linspace(start_time, end_time, len(items))
    return pd.concat([frame, pd.DataFrame({"user": user, "item": items, "timestamp": times})])


def load_frame(frame, settings=None):
    config = load_config({"data.source": "DataFrame"}, settings)
    log = load_log(config.data, frame)
    return log, settled(config, log)


def get_cutoffs(frame, settings=None):
    log, config = load_frame(frame, settings)
    parts = Partition(log, config, "train").parts
    return [log.time[parts == part].min() for part in (1, 2)]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([10] * 80 + [220], 10),
        ([10] * 80 + [44], 44),  # Half the norm of the other counts is 44.7.
        ([10] * 80 + [45], 10),
        ([10] * 80 + [200, 210, 220, 5000], 10),
        ([10] * 80 + [19, 37, 73, 145], 145),  # A heavy tail has no gap.
        ([1] * 1000 + [30] * 50, 30),  # Members among anonymous visitors.
        ([1] * 20 + [10], 10),
        ([1] * 20 + [0, 500], 10),
        ([500], 500),
        ([], 0),
    ],
)
def test_count_limit_equals_hand_worked_cases(counts, expected):
    assert compute_count_limit(np.array(counts, int)) == expected


def test_truncation_keeps_the_latest_rows_of_the_outlier_only():
    rows = truncate_outlier_users(histories(range(12), range(100), range(11)))
    assert rows.item.tolist() == [*range(12), *range(88, 100), *range(11)]


@pytest.mark.parametrize(("bot_count", "row_count"), [(1, 40), (1, 220), (1, 5000), (5, 220)])
def test_late_heavy_users_do_not_move_the_cutoffs(bot_count, row_count):
    frame = make_clustered_frame()
    assert get_cutoffs(frame) == [640, 720]
    for bot in range(bot_count):
        frame = add_user(frame, 1000 + bot, 100 + np.arange(row_count), 900, 999)
    assert get_cutoffs(frame) == [640, 720]


def test_a_stored_config_keeps_the_split_that_it_was_trained_with():
    log, config = load_frame(add_user(make_clustered_frame(), 999, 100 + np.arange(200), 800, 999))
    stored = load_config(config.model_dump(exclude={"split": {"version"}}))
    assert log.time[Partition(log, stored, "train").parts == 1].tolist() == list(range(800, 900))
    dataset = prepare(log, stored)
    assert len(dataset.validation.users) == 1 and not dataset.breaks_time_ties


@pytest.mark.parametrize(("version", "expected"), [(1, True), (2, False)])
def test_only_version_1_lets_a_bot_turn_repeats_on(version, expected):
    frame = add_user(make_clustered_frame(), 999, [0] * 300, 0, 600)
    assert Partition(*load_frame(frame, {"split.version": version}), "train").repeats is expected


@pytest.mark.parametrize("by", ["time", "random", "users"])
def test_a_crawler_dominates_neither_the_positives_nor_the_negatives(by):
    frame = add_user(make_clustered_frame(), 999, 100 + np.arange(3000), 0, 799)
    test_user_counts = []
    for seed in range(8 if by == "users" else 1):
        log, config = load_frame(frame, {"split.by": by, "split.seed": seed})
        cases, (users, items) = prepare_test_cases(log, config), Partition(log, config, "validation").ids()
        assert cases.positives.lengths.max() <= 10
        assert max(map(int, items.take(cases.negatives[cases.negatives >= 0]).to_pylist())) < 60
        test_user_counts.append(users.take(cases.users).to_pylist().count("999"))
    assert any(test_user_counts)


def test_a_bot_does_not_dominate_the_training_counts(caplog):
    dataset = prepare(*load_frame(add_user(make_clustered_frame(), 999, [0] * 300, 0, 600), {"data.repeats": True}))
    expected = np.count_nonzero(make_clustered_frame()["item"][:640] == 0) + 10
    assert Timeline(dataset, [], timed=True).totals[0, LIKES] == expected
    assert "'999' has 300 rows" in caplog.text


@pytest.mark.parametrize(
    ("change_frame", "settings", "message"),
    [
        (lambda frame: frame.assign(timestamp=1), {}, r"100% of the rows share one time \(distinct times: 1\)"),
        (lambda frame: frame.assign(timestamp=frame.timestamp // 400), {}, "distinct times: 2"),
        (lambda frame: frame.assign(timestamp=frame.timestamp.clip(upper=200)), {}, "15% of the rows for training"),
        (lambda frame: frame.assign(timestamp=frame.timestamp.clip(lower=716)), {}, "a validation like .*: 3,"),
        (lambda frame: frame.assign(item=frame.item + 100 * (frame.timestamp >= 640)), {}, "validation like .*: 0,"),
        (lambda frame: frame.assign(rating=np.where(frame.timestamp < 722, 5, 1)), {}, "a test like .*: 2,"),
        (lambda frame: frame[frame.user < 30], {"split.by": "users"}, "a validation like .*: 2,"),
    ],
)
def test_an_unusable_split_is_rejected_with_a_remedy_that_works(change_frame, settings, message):
    frame = change_frame(make_clustered_frame())
    with pytest.raises(UserError, match=f"{message}.*--set split.by=random"):
        prepare(*load_frame(frame, settings))
    assert len(prepare(*load_frame(frame, {"split.by": "random"})).validation.users) >= 5


def test_a_low_max_users_is_named_as_the_cause():
    with pytest.raises(UserError, match=r"evaluation\.max_users=2 .* Raise evaluation\.max_users"):
        prepare(*load_frame(make_clustered_frame(), {"evaluation.max_users": 2}))


def test_the_remedy_for_min_likes_is_a_value_that_works():
    frame = make_clustered_frame()
    with pytest.raises(UserError, match=r"--set env\.min_likes=10\."):
        prepare(*load_frame(frame, {"env.min_likes": 11}))
    assert prepare(*load_frame(frame, {"env.min_likes": 10})).train.like_counts.max() == 10


@pytest.mark.parametrize("by", ["time", "random", "last", "users"])
@pytest.mark.parametrize("repeats", [None, False])
def test_a_log_of_one_item_is_told_to_check_its_item_column(by, repeats):
    with pytest.raises(UserError, match=r"data\.columns\.item=COLUMN") as error:
        prepare(*load_frame(make_clustered_frame().assign(item=0), {"split.by": by, "data.repeats": repeats}))
    assert "--set env.min_likes" not in str(error.value)


def test_a_bulk_import_stays_in_training():
    frame = make_clustered_frame()
    assert get_cutoffs(frame.assign(timestamp=frame.timestamp.clip(lower=679))) == [680, 720]


@given(st.lists(st.integers(1, 200), min_size=3, max_size=12))
def test_three_distinct_times_or_more_give_two_held_out_splits_unless_training_is_empty(row_counts):
    times = np.arange(len(row_counts)).repeat(row_counts)
    validation_start, test_start = compute_cutoffs(times, 2, max_fraction=0.3)
    assert validation_start < test_start or test_start == 0


def test_a_coarse_timestamp_is_spread_over_its_own_time_bins_by_user():
    frame = make_clustered_frame()
    dataset = prepare(*load_frame(frame.assign(timestamp=np.digitize(frame.timestamp, [320, 640, 720]))))
    rows, bins = dataset.train, Timeline(dataset, [], timed=True).moment
    groups = pd.DataFrame({"user": rows.owner, "time": rows.time, "bin": bins}).groupby(["time", "user"])["bin"]
    assert (groups.nunique() == 1).all()
    assert bins[rows.time == 0].max() <= bins[rows.time == 1].min()
    np.testing.assert_allclose(np.quantile(bins, [0.25, 0.5, 0.75]) / MOMENTS, [0.25, 0.5, 0.75], atol=0.08)


def test_the_rows_of_one_timestamp_decay_alike():
    frame = make_clustered_frame()
    dataset = prepare(*load_frame(frame.assign(timestamp=frame.timestamp.clip(lower=639))))
    totals = Timeline(dataset, [0.1], timed=True).totals
    # The mean of 0.5 ** (age / 0.1) over ages from 0 to 1.
    np.testing.assert_allclose(totals[:, KINDS + LIKES], totals[:, LIKES] * 0.1 / np.log(2), rtol=0.01)


def test_the_ranker_learns_from_a_bulk_import():
    frame = make_clustered_frame()
    frame = frame.assign(timestamp=frame.timestamp.clip(lower=639)).sort_values(["timestamp", "item"])
    run = trained(load_frame(frame)[0], {"split.by": "time", "ranking.lr": 0.01})
    # About 7 items of the user's cluster are left. Ranking them first finds every positive; chance finds a fifth.
    assert ranking_metrics(run.ranker, run.dataset.validation, run.dataset, run.config)["recall_at_10"].mean > 0.9
