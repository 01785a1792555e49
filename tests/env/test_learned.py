import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import rllib_rec
from rllib_rec.algorithms.loop import LocalLoop
from rllib_rec.config.loading import load_config
from rllib_rec.data.dataset import prepare, prepare_test_cases
from rllib_rec.data.events import Events
from rllib_rec.data.feedback import Feedback
from rllib_rec.data.sessions import sessions_of
from rllib_rec.data.sources import load_log
from rllib_rec.env.learned import behaviour
from rllib_rec.env.learned.planning import finding_of
from rllib_rec.env.learned.taste import Taste
from rllib_rec.env.user_models import user_models
from rllib_rec.env.user_models.base import Items, Step
from rllib_rec.errors import UserError
from rllib_rec.reports.verdict import verdict
from tests.support import TINY

USERS, ITEMS, KINDS, STEPS = 300, 60, 4, 10
CATALOGUE = pd.DataFrame({"item": np.arange(ITEMS), "genres": [f"kind {item % KINDS}" for item in range(ITEMS)]})
LEARNED = {"env.learned": True, "split.by": "users", "sweep.objective": "episode_return"}


def sessions_frame(changing):
    """Each user has a favourite kind, and is shown it more often. Changing users leave at a kind shown twice running,
    and their clicks pay 1 after a kind 0 and 3 otherwise."""
    random, user = np.random.default_rng(0), np.arange(USERS).repeat(4)[:, None]
    favoured = np.arange(ITEMS) % KINDS == user % KINDS
    item = np.argsort(random.exponential(size=favoured.shape) / (1 + favoured))[:, :STEPS]
    kind, session = item % KINDS, np.arange(len(user))[:, None]
    before = np.pad(kind, ((0, 0), (1, 0)), constant_values=-1)[:, :-1]
    click = random.random(item.shape) < np.where(kind == user % KINDS, 0.7, 0.15)
    leaves = (kind == before) & changing
    columns = {"user": user, "session": session, "item": item, "click": click * 1}
    columns["value"] = np.where((before == 0) & changing, 1, 3)
    there = leaves.cumsum(1) - leaves == 0
    return pd.DataFrame({name: np.broadcast_to(each, item.shape)[there] for name, each in columns.items()})


def prepared(frame, changes=None):
    config = load_config(TINY, LEARNED | {"data.items": CATALOGUE, "data.columns.value": "value"} | (changes or {}))
    log = load_log(config.data, frame)
    return config, log, prepare(log, config)


@cache
def world(changing):
    return prepared(sessions_frame(changing))


def responses(model, dataset, users, *ids):
    """To the last of the items, each user being shown them all in turn."""
    random, none = np.random.default_rng(0), np.zeros(len(users), bool)
    state = model.reset(len(users), random)
    for item in ids:
        shown = np.full(len(users), dataset.catalogue["item"].to_pylist().index(str(item)))
        state, step = model.step(state, Step(users, shown, none, none, none, none, none), random)
    return step


def test_sessions_are_cut_at_gaps_or_gathered_by_their_ids():
    offsets, item, liked = np.array([0, 5, 6]), np.array([1, 2, 1, 1, 9, 3]), np.array([1, 0, 0, 0, 0, 0], bool)
    cut = sessions_of(Events(offsets, item, liked, np.array([0, 10, 20, 31, 32, 33.0])), items=9, gap=10)
    assert (cut.rows.item.tolist(), cut.place.tolist(), cut.left.tolist()) == ([1, 2, 1, 3], [0, 1, 0, 0], [0, 1, 1, 1])
    given = sessions_of(Events(offsets, item, liked, session=np.array([0, 1, 1, 2, 0, 2])), items=10, gap=10)
    assert (given.rows.item.tolist(), given.place.tolist()) == ([1, 9, 2, 1, 1, 3], [0, 1, 0, 1, 0, 0])


def test_taste_equals_scikit_learn_and_so_nearly_does_each_row_left_out():
    dataset = world(False)[2]
    fitted, user = behaviour.behaviour_of(dataset, dataset.sessions), dataset.train.owner[0]
    effects, rows = pickle.loads(pickle.dumps(fitted.effects)), dataset.sessions.rows.take(np.array([user]))
    effects.logit[:] = 0
    taste = Taste(rows, fitted.inputs.units[:-1], effects)
    x, places = taste.vectors[0, rows.item], np.arange(len(rows.item))

    def peer(keep):
        return LogisticRegression(fit_intercept=False, tol=1e-8).fit(x[keep], rows.liked[keep]).predict_proba(x)[:, 1]

    assert expit(taste.logits(0 * places, rows.item)) == pytest.approx(peer(places), abs=1e-3)
    assert expit(taste.left_out) == pytest.approx([peer(places != row)[row] for row in places], abs=0.01)


def test_the_model_behaves_as_the_logged_users_did():
    config, log, dataset = world(True)
    users = np.flatnonzero(dataset.train.lengths).repeat(10)
    model = user_models(config.env.model_copy(update={"caution": 0}), Items(dataset))[1]
    same, other, after_0 = (responses(model, dataset, users, first, 5) for first in (1, 2, 4))
    assert same.left.mean() > 0.95 and other.left.mean() < 0.05
    assert [step.reward[step.liked].mean() for step in (other, after_0)] == pytest.approx([3, 1], abs=0.3)
    fans = np.array(log.users["user"].take(users).to_pylist(), int) % KINDS == 1
    assert other.liked[fans].mean() > other.liked[~fans].mean() + 0.15

    wary = responses(user_models(config.env, Items(dataset))[1], dataset, users, 2, 5)
    assert (wary.liked == other.liked).all() and (wary.reward < other.reward)[other.liked].all()


def test_only_users_who_change_give_something_to_plan_for():
    assert {name for name, gain in finding_of(world(True)[2]).gains.items() if gain.is_clear} == {"leave", "value"}
    assert not finding_of(world(False)[2]).worth_planning


@pytest.mark.parametrize("changing", [False, True])
def test_no_estimated_gain_is_believed_without_something_to_plan_for(changing):
    config, _, dataset = world(changing)
    trainer = LocalLoop(config, dataset).trainer
    trainer._returns = lambda policy: np.full(10, float(policy is trainer.served))
    assert trainer.end_iteration()["acting"] == changing


def test_a_time_split_holds_out_the_later_sessions():
    frame = sessions_frame(False)
    frame = frame.assign(time=frame["session"] % 4 * 1e7 + frame["session"] * 2000).drop(columns="session")
    config, log, dataset = prepared(frame, {"split.by": "time"})
    parts = dataset.sessions, dataset.validation.sessions, prepare_test_cases(log, config).sessions
    assert [part.left.sum() for part in parts] == [960, 120, 120]
    assert parts[0].rows.time.max() < parts[1].rows.time.min() < parts[1].rows.time.max() < parts[2].rows.time.min()


def test_held_out_users_follow_their_own_sessions_and_no_other_part_does():
    config, log, dataset = world(True)
    test_users = log.users["user"].take(prepare_test_cases(log, config).users).to_pylist()
    frame = sessions_frame(True)
    frame.loc[frame["user"].astype(str).isin(test_users), "value"] = 0
    config, log, changed = prepared(frame)
    assert finding_of(changed) == finding_of(dataset)
    cases = prepare_test_cases(log, config)
    paid = [
        responses(user_models(config.env, Items(changed), part)[1], changed, part.users, 2, 5).reward.mean()
        for part in (changed.validation, cases)
    ]
    assert paid[0] > 0.5 and paid[1] < 0.05


def test_a_dataset_takes_its_fitted_models_to_other_processes(monkeypatch):
    config, _, dataset = world(True)
    user_models(config.env, Items(dataset))
    copy = pickle.loads(pickle.dumps(dataset))
    monkeypatch.setattr(behaviour, "Ensemble", None)
    assert len(user_models(config.env, Items(copy))) == len(user_models(config.env, Items(copy), copy.validation))


@pytest.mark.parametrize(
    ("dropped", "changes", "message"),
    [("session", None, "needs sessions"), ("click", None, "not clicked"), ([], {"split.by": "random"}, "tears")],
)
def test_a_log_that_cannot_teach_behaviour_is_refused(dropped, changes, message):
    with pytest.raises(UserError, match=message):
        prepared(sessions_frame(True).drop(columns=dropped), changes)


def test_with_nothing_to_plan_for_the_ranker_is_served_and_the_verdict_says_so(embedded_ray, tmp_path):
    rllib_rec.run_sweep(TINY, data=sessions_frame(False), out=tmp_path / "run", settings=LEARNED)
    table = rllib_rec.evaluate(tmp_path / "run", only="popularity")
    said = verdict(table, "episode_return", ["learned"])
    assert "nothing to plan for" in said and "estimated return" in said
    assert table["episode_return"][0] == table["episode_return"][1] > 0
    assert not rllib_rec.load(tmp_path / "run").agent.acting


@pytest.mark.parametrize("combiner", ["linear", "mlp"])
def test_the_critic_predicts_leaving_and_resumes_from_a_checkpoint_without_it(combiner):
    config, _, dataset = world(True)
    config = load_config(config, {"critic.combiner": combiner})
    # Without `env.learned` the features are those that format 2 stored with it.
    old_loop, loop = LocalLoop(load_config(config, {"env.learned": False}), dataset), LocalLoop(config, dataset)
    old_loop.iterate()
    loop.trainer.restore(old_loop.trainer.state())
    old_agent, agent = old_loop.trainer.served, loop.trainer.served
    question = Events.empty(1), Feedback.before_any(np.zeros(1, int)), [3, 4]
    (old_sums, old_combiner), (sums, new_combiner) = (
        old_agent.predicted_sums(*question),
        agent.predicted_sums(*question),
    )
    np.testing.assert_allclose(sums, np.insert(old_sums.numpy(), agent.features.index("leaving"), 0, 1), atol=1e-5)
    np.testing.assert_allclose(new_combiner(sums).detach(), old_combiner(old_sums).detach(), atol=1e-5)
    loop.iterate()
    assert (agent.predicted_sums(*question)[0][:, agent.features.index("leaving")] > 0).all()
