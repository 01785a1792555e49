import numpy as np
import pytest

from benchmarks.estimates import Scenario, detect_differences, simulate_log
from rllib_rec.data.cases import NO_ITEM
from rllib_rec.data.events import Events
from rllib_rec.evaluation.off_policy import (
    ClickModel,
    Impressions,
    effective_rows,
    estimates,
    estimators,
    importance_weights,
)
from rllib_rec.evaluation.overlap import unseen

USERS, ITEMS = 200, 30


def test_each_estimator_equals_a_case_worked_by_hand():
    user, item, click = np.array([0, 0, 1, 1]), np.array([0, 2, 1, 2]), np.array([1, 1, 0, 1])
    rows = Impressions(user, item, click, np.array([0.25, 0.5, 0.5, 0.1]), np.array([2, 2]))
    w = importance_weights(rows, np.array([[0, 1], [1, NO_ITEM]]))
    assert w.tolist() == [2, 0, 2, 0]
    w = importance_weights(rows, np.array([[0, 1], [1, 2]]))
    assert w.tolist() == [2, 0, 1, 5]
    found = estimators(rows, w, logged=np.array([0.5, 0.9, 0.2, 0.8]), chosen=np.array([0.4, 0.4, 0.5, 0.5]))
    by_hand = {"ips": 7 / 4, "snips": 7 / 8, "dr": 1.8 / 4 + (2 * 0.5 - 0.2 + 5 * 0.2) / 8}
    assert {name: ratio.value for name, ratio in found.items()} == pytest.approx(by_hand)
    assert effective_rows(w) == pytest.approx(64 / 30)


def world():
    random = np.random.default_rng(0)
    likes = random.random((USERS, ITEMS)) < random.random((USERS, 1)) * np.linspace(0.9, 0.1, ITEMS)
    return likes, np.argsort(random.random(likes.shape) - 0.3 * likes)[:, :3], random.dirichlet(np.full(ITEMS, 3))


def drawn(likes, chances, seed, each=20):
    user = np.arange(USERS).repeat(each)
    item = np.random.default_rng(seed).choice(ITEMS, len(user), p=chances)
    return Events(np.arange(USERS + 1) * each, item, likes[user, item], propensity=chances[item])


def test_the_intervals_cover_the_truth_and_the_click_model_lowers_the_error():
    likes, lists, chances = world()
    truth = np.take_along_axis(likes, lists, 1).mean()
    logs = (unseen(drawn(likes, chances, seed), Events.empty(USERS)) for seed in range(40))
    value, low, high = np.array([estimates(log, {"a": lists}).loc[:2, ["value", "low", "high"]] for log in logs]).T
    assert ((low < truth) & (truth < high)).mean() >= 0.9
    assert value.mean(1) == pytest.approx([truth] * 3, abs=0.015)
    assert value[2].std() < 0.8 * value[0].std()


def test_no_row_shapes_its_own_prediction():
    likes, _, chances = world()
    rows, lists = unseen(drawn(likes, chances, 0), Events.empty(USERS)), np.tile(np.arange(ITEMS), (USERS, 1))
    changed = rows._replace(click=rows.click ^ (np.arange(len(rows.click)) == 7))
    before, after = (ClickModel(each, ITEMS).predict(lists, rows.item >= 0) for each in (rows, changed))
    assert [each[7] for each in before] == [each[7] for each in after]
    assert (before[0] != after[0]).any()


def test_leaving_out_known_pairs_does_not_inflate_ips():
    likes, lists, chances = world()
    known = likes.copy()
    np.put_along_axis(known, lists, False, 1)
    user, item = known.nonzero()
    log = drawn(likes, chances, 0, each=400)
    rows = unseen(log, Events.from_rows(user, item, item >= 0, USERS))
    assert len(rows.user) == np.count_nonzero(~known[log.owner, log.item]) < 0.85 * len(log.item)
    truth = np.take_along_axis(likes, lists, 1).mean()
    assert estimates(rows, {"a": lists})["value"][0] == pytest.approx(truth, rel=0.04)


@pytest.mark.parametrize(("known_clicks", "kept"), [([True, False], [5, 4]), ([True, True], [4])])
def test_with_times_only_copies_go_or_the_whole_stretch_if_the_model_has_only_its_clicks(known_clicks, kept):
    offsets, time = np.array([0, 4]), np.arange(4.0)
    rows = Events(offsets, np.array([4, 5, 6, 4]), np.ones(4, bool), time, propensity=np.ones(4))
    left = unseen(rows, Events(np.array([0, 2]), np.array([4, 6]), np.array(known_clicks), time[[0, 2]]))
    assert (left.item.tolist(), left.draws.tolist()) == (kept, [len(kept)])


def test_lists_that_the_log_hardly_shows_get_no_number_and_no_click_is_no_certainty():
    likes, lists, chances = world()
    likes[:, 0] = False
    rows = unseen(drawn(likes, chances, 0), Events.empty(USERS))
    table = estimates(rows, {"rare": np.full_like(lists, ITEMS), "bad": lists[:, :1] * 0}).set_index("model")
    assert table.loc["rare", ["value", "low", "high"]].isna().all(axis=None)
    assert table.loc["bad", "value"].iloc[0] == 0 < table.loc["bad", "high"].min()
    assert table.loc["logging", "value"].tolist() == pytest.approx([rows.click.mean()] * 3)


@pytest.mark.parametrize(
    ("scenario", "log_count"),
    [(Scenario(3000, 300), 200), (Scenario(5000, 30, propensity_sigma=1, activity_sigma=1), 50)],
)
def test_rare_clicks_at_one_rate_rarely_give_a_difference(scenario, log_count):
    assert detect_differences(scenario, log_count).any((1, 2)).mean() <= 0.08


def test_a_real_difference_in_rare_clicks_is_detected():
    assert (detect_differences(Scenario(20_000), 10, lift=3)[:, :, 0] == 1).all()


def test_ips_is_withheld_where_listed_items_are_never_shown():
    table = estimates(*simulate_log(Scenario(100_000, shown_fraction=0.5), seed=0)).set_index("estimator")[:3]
    assert table.loc["ips", ["value", "low", "high", "over_logging", "over_logging_low"]].isna().all()
    for bound in ("low", "high"):
        assert table.loc["dr", bound] == pytest.approx(table.loc["snips", bound], rel=0.05)


def test_a_model_is_compared_on_the_users_whom_it_has_lists_for():
    user, item = np.arange(USERS).repeat(4), np.tile(np.arange(4), USERS)
    is_listed = np.arange(USERS) < USERS // 2
    rows = Impressions(user, item, is_listed[user] & (item < 2), np.full(len(user), 0.25), np.full(USERS, 4.0))
    lists = np.tile([1, 2], (USERS, 1))
    table = estimates(rows, {"policy": lists, "against": np.where(is_listed[:, None], lists, NO_ITEM)}, ("against",))
    policy, against = (table[table["model"] == model] for model in ("policy", "against"))
    assert policy["value"].tolist() == pytest.approx([0.25] * 3, abs=0.02)
    assert against["value"].tolist() == pytest.approx([0.5] * 3, abs=0.03)
    assert [*policy["over_against"], *against["over_logging"]] == pytest.approx([0] * 6, abs=0.03)


def test_a_second_comparator_widens_the_intervals_unless_it_is_the_model_itself():
    rows, lists = simulate_log(Scenario(100_000), seed=0)
    lists["supervised"] = lists["policy"]
    alone, same, other = (estimates(rows, lists, rivals).iloc[1] for rivals in [(), ("supervised",), ("against",)])
    widths = [row["over_logging_high"] - row["over_logging_low"] for row in (alone, same, other)]
    assert np.divide(widths, widths[0]) == pytest.approx([1, 1, 2.241 / 1.960], abs=0.02)
    assert same[["over_supervised", "over_supervised_low", "over_supervised_high"]].tolist() == [0, 0, 0]
