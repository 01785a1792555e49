"""One rule for repeated items, in the log's statistics, training, the simulators and serving."""

import numpy as np
import pandas as pd
import pytest
import torch

from rllib_rec.algorithms.loop import LocalLoop
from rllib_rec.config.loading import load_config
from rllib_rec.data.dataset import prepare
from rllib_rec.data.examples import ExampleSampler
from rllib_rec.data.likes import logged_events
from rllib_rec.data.popularity import Timeline
from rllib_rec.data.repeats import allows_repeats, compute_session_repeat_fraction, repeat_share
from rllib_rec.data.sources import load_log
from rllib_rec.data.split import settled
from rllib_rec.env.candidates import CatalogueCandidates
from rllib_rec.env.episodes import Episodes
from rllib_rec.errors import UserError
from rllib_rec.serving.recommender import Recommender
from tests.evaluation.support import Fixed, answers
from tests.support import histories

SMALL = {"model.dim": 8, "model.hidden": 16, "ranking.updates": 20, "ranking.histories": 32, "env.steps": 6}
SMALL |= {"split.by": "time"}
DAY = 86_400


def read_events(settings=None, **columns):
    config = load_config(settings)
    log = load_log(config.data, pd.DataFrame(columns))
    return logged_events(log, config.data), log.event


def make_shop_log(repeats_in_session):
    """Each of 60 users buys 4 of their 6 staples in each of 8 daily sessions, and optionally the first one again."""
    rng, rows = np.random.default_rng(0), []
    for user in range(60):
        staples = rng.choice(40, 6, replace=False)
        for day in range(8):
            items = rng.choice(staples, 4, replace=False).tolist()
            items += items[:1] * repeats_in_session
            rows += [(user, item, 1.7e9 + day * DAY + 600 * user + step) for step, item in enumerate(items)]
    return pd.DataFrame(rows, columns=["user", "item", "time"])


def prepare_shop(repeats_in_session, settings=None):
    config = load_config(SMALL, settings)
    log = load_log(config.data, make_shop_log(repeats_in_session))
    config = settled(config, log)
    return config, log, prepare(log, config, "test")


def test_a_bot_counts_as_much_as_a_heavy_user():
    users, items = np.repeat(np.arange(30), 10), np.tile(np.arange(10), 30)
    events, _ = read_events(user=[*users, *[99] * 1000], item=[*items, *[0] * 1000])
    assert repeat_share(events) == pytest.approx(10 * 0.999 / 310)
    assert not allows_repeats(events, load_config().data)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"session": [1, 1, 1, 1]}, 1 / 2),
        ({"session": [1, 1, 2, 2]}, 0),
        ({"session": [1, 2, 1, 3]}, 1 / 4),
        ({"time": 1.7e9 + np.array([0, 10, 20, DAY])}, 1 / 4),
        ({"time": [1.7e9] * 4}, 0),
        ({"time": [1, 2, 3, 4]}, 0),
        ({"session": [1] * 4, "event": ["cart", "cart", "buy", "buy"]}, 0),
        ({"session": [1] * 4, "click": [0, 1, 1, 1]}, 1 / 3),
        ({}, 0),
    ],
)
def test_the_session_repeat_fraction_counts_equal_events_at_different_times_of_one_session(columns, expected):
    settings = {"data.like_above": "all"} if "event" in columns else None
    events, event_types = read_events(settings, user=[1] * 4, item=["a", "b", "a", "b"], **columns)
    assert compute_session_repeat_fraction(events, event_types, 1800) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("repeats_in_session", "setting", "expected"),
    [(False, None, None), (True, None, 0.2), (True, False, None), (False, True, 0)],
)
def test_the_training_rows_or_the_setting_decide_session_repeats(repeats_in_session, setting, expected):
    dataset = prepare_shop(repeats_in_session, {"data.session_repeats": setting})[2]
    assert dataset.repeats
    assert dataset.session_repeat_probability == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("ticks_per_second", [1, 1e3, 1e6, 1e9])
def test_the_session_gap_is_in_seconds_for_any_epoch_unit(ticks_per_second):
    frame, config = make_shop_log(True), load_config(SMALL)
    log = load_log(config.data, frame.assign(time=(frame["time"] * ticks_per_second).astype("int64")))
    assert prepare(log, settled(config, log)).session_repeat_probability == pytest.approx(0.2, abs=0.002)


def test_contradictory_settings_are_rejected():
    with pytest.raises(UserError, match=r"contradicts data\.repeats=false"):
        load_config({"data.repeats": False, "data.session_repeats": True})


@pytest.mark.parametrize(("session_repeats", "expected"), [(False, [0, 4, 5]), (True, [0, 1, 4])])
def test_a_list_repeats_only_an_item_that_was_liked_and_never_rejected(session_repeats, expected):
    feedback = answers(shown=[1, 2, 3, 3], liked=[True, False, False, True])
    slate = Fixed(-np.arange(6)).slate(histories([0]), feedback, 3, repeats=True, session_repeats=session_repeats)
    assert slate.items.tolist() == [expected]


@pytest.mark.parametrize("session_repeat_probability", [None, 0.3])
def test_the_simulator_releases_a_liked_item_after_its_slate(session_repeat_probability):
    user_count, rng = 4000, np.random.default_rng(0)
    config, slots = load_config({"env.slate": 2, "env.click_model": "position", "env.continuation": 1}), np.arange(4000)
    candidates = CatalogueCandidates(user_count, 5, config, session_repeat_probability)
    episodes = Episodes(config, 5, candidates, [])
    episodes.begin(slots, slots, candidates.reset(slots, histories(*[[]] * 4000), histories(*[[0]] * 4000)), rng)
    assert episodes.show(np.full(user_count, 0), rng)[0].liked.all()
    assert candidates.flags()[0][:, 0].all()
    episodes.show(np.full(user_count, 1), rng)
    assert candidates.flags()[0][:, :3].mean(0).tolist() == [session_repeat_probability is None, 1, 0]
    assert episodes.show(np.full(user_count, 0), rng)[0].liked.mean() == pytest.approx(
        session_repeat_probability or 0, abs=0.02
    )


@pytest.mark.parametrize(("repeats_in_session", "expected"), [(False, 0), (True, 0.2)])
def test_in_training_a_liked_item_stays_a_target_with_the_session_repeat_probability(repeats_in_session, expected):
    config, _, dataset = prepare_shop(repeats_in_session, {"ranking.histories": 1, "ranking.episodes": 3000})
    examples = ExampleSampler(dataset, config, Timeline(dataset, [], True)).draw(False, np.random.default_rng(0))
    users, steps = examples.liked.nonzero()
    is_target = examples.hidden.matrix(dataset.items).toarray()[users, examples.shown[users, steps]] > 0
    assert is_target.mean() == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("repeats_in_session", [False, True])
def test_a_served_session_follows_the_rule_beyond_env_steps(repeats_in_session):
    config, log, dataset = prepare_shop(repeats_in_session, {"algorithm": "supervised"})
    loop = LocalLoop(config, dataset)
    loop.iterate()
    recommender, feedback = Recommender(config, loop.trainer.served.requires_grad_(False), log), []
    for _ in range(20):
        feedback.append((recommender.recommend(1, feedback, k=1)["item"][0], False))
    assert len(dict(feedback)) == 20
    liked_item = feedback[0][0]
    assert (liked_item in set(recommender.recommend(1, [(liked_item, True)], k=40)["item"])) == repeats_in_session


@pytest.mark.parametrize("repeats_in_session", [False, True])
def test_the_ranking_loss_masks_the_same_items(repeats_in_session, monkeypatch):
    config, _, dataset = prepare_shop(repeats_in_session, {"algorithm": "supervised", "ranking.misses": 0})
    training, recorded = LocalLoop(config, dataset).trainer.ranking, []
    monkeypatch.setattr("rllib_rec.algorithms.ranking_loss.CrossEntropy.apply", lambda *inputs: recorded.append(inputs))
    training.loss(training.online, np.random.default_rng(0))
    examples = training.loss.examples.draw(True, np.random.default_rng(0))
    is_masked = torch.zeros(len(examples.shown) * dataset.items, dtype=bool).index_fill_(0, recorded[0][6], True)
    users, steps = (examples.shown < dataset.items).nonzero()
    expected = ~examples.liked[users, steps] if repeats_in_session else np.ones(len(users), bool)
    assert examples.liked.any()
    np.testing.assert_array_equal(is_masked[users * dataset.items + examples.shown[users, steps]], expected)
