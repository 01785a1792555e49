import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from rllib_rec.data.dataset import prepare
from rllib_rec.data.feedback import Feedback
from rllib_rec.data.split import Partition
from rllib_rec.errors import UserError
from rllib_rec.evaluation.episodes import episode_steps
from rllib_rec.evaluation.metrics import list_metrics
from rllib_rec.evaluation.protocol import ranking_metrics
from rllib_rec.policy import Policy
from rllib_rec.serving.recommender import Recommender
from tests.serving.support import items_frame, recommender, timed_frame, trained

KINDS = [{}, {"plans": True}, {"repeats": True}]


def before_the_test(kind):
    """A recommender whose log ends where the test begins, and the test's cases."""
    config, agent, log = trained(**kind)
    start = np.sort(log.time)[-round(len(log.time) / 10)]
    return Recommender(config, agent, log.take(log.time < start)), Partition(log, config, "test").cases("test")


@pytest.mark.parametrize("kind", KINDS)
def test_served_lists_earn_the_figures_that_evaluation_reports(kind):
    (config, agent, log), (model, cases) = trained(**kind), before_the_test(kind)
    served = model.recommend(model.users.take(cases.users))
    lists = model.catalogue.indices(served["item"]).reshape(-1, 10)
    evaluated = ranking_metrics(agent, cases, prepare(log, config, "test"), config)
    for name, metric in list_metrics(lists, cases.positives, len(model.items), [10]).items():
        assert metric.mean == pytest.approx(evaluated[name].mean)
    had = np.isin(np.arange(len(lists))[:, None] * 1000 + lists, cases.history.cells(1000))
    assert had.any() == bool(kind.get("repeats"))


@pytest.mark.parametrize("kind", KINDS[:2])
def test_serving_plays_an_episode_as_evaluation_does(kind):
    (config, agent, log), (model, cases) = trained(**kind), before_the_test(kind)
    user, ids, feedback = model.users[cases.users[0]].as_py(), model.items.to_pylist(), []
    for step, _ in episode_steps(agent, cases.take(np.arange(1)), prepare(log, config, "test"), config):
        assert model.recommend(user, feedback, k=1)["item"][0] == ids[step.item[0]]
        feedback.append((ids[step.item[0]], step.liked[0]))
    assert len(feedback) == config.env.steps


def test_ties_fall_as_in_evaluation_and_alike_in_any_company():
    class Constant(Policy):
        repeats, session_repeats, serves_new_users = False, False, True

        def scorer(self, history):
            return lambda feedback: torch.zeros(len(history), 160)

    config, _, log = trained()
    model = Recommender(config, Constant(), log)
    expected = Constant().slate(model.histories.rows, Feedback.before_any(np.arange(150)), 10).items
    everyone = pa.concat_tables(model.recommend_all())["item"]
    assert everyone.to_pylist() == model.items.take(expected.ravel()).to_pylist()
    assert model.recommend(model.users[7].as_py())["item"].tolist() == everyone[70:80].to_pylist()
    assert len(set(expected[:, 0])) > 50


def test_a_list_is_planned_only_for_a_user_model():
    for plans in (False, True):
        model = recommender(plans=plans)
        best = model.items.take(np.argsort(-model.score(None, model.items))[:15]).to_pylist()
        planned = model.recommend(k=15)["item"].tolist()
        assert (planned[0], len(set(planned)), planned == best) == (best[0], 15, not plans)
        assert model.recommend(k=4)["item"].tolist() == planned[:4]


@pytest.mark.parametrize("kind", KINDS[:2])
def test_filters_apply_before_the_cut(kind):
    model, items = recommender(**kind), items_frame().astype({"item": str})
    rated = timed_frame().query("user == '1'")["item"]
    first = model.recommend(1)
    cheap = set(items.query("price < 20 and genres == 'Drama'")["item"]) - set(rated) - set(first["item"])
    filters = {"exclude": first, "where": "price < 20 and 'Drama' in genres"}
    assert len(model.recommend(1, k=5, **filters)) == 5
    assert set(model.recommend(1, k=100, **filters)["item"]) == cheap
    assert set(model.recommend(only=[3, "4", 5.0], exclude="4")["item"]) == {"3", "5"}
    assert model.recommend(only=[]).empty
    everyone = pa.concat_tables(model.recommend_all(5, **filters)).to_pandas()
    assert everyone.query("user == '1'")["item"].tolist() == model.recommend(1, k=5, **filters)["item"].tolist()


def test_a_condition_cannot_read_files(tmp_path):
    (tmp_path / "mine.csv").write_text("item\n1\n")
    with pytest.raises(UserError, match="disabled"):
        recommender().recommend(where=f"item in (select item::text from '{tmp_path}/mine.csv')")


@pytest.mark.parametrize("kind", KINDS)
def test_many_users_get_what_each_gets_alone(kind):
    model = recommender(**kind)
    answers = {"2": [(5, True), (9, False)], "stranger": [(item, item % 2) for item in range(20, 45)], "3": []}
    rows = [(user, *answer) for user, own in answers.items() for answer in own]
    together = model.recommend(list(answers), pd.DataFrame(rows, columns=["user", "item", "liked"]), exclude=["x"])
    assert together.attrs == {"new_users": ["stranger"], "unknown_items": ["x"]}
    for user, own in together.groupby("user"):
        alone = model.recommend(user, answers[user])
        assert (own["item"].tolist(), own["rank"].tolist()) == (alone["item"].tolist(), [*range(1, 11)])


def test_unknown_users_and_items_are_served_and_named():
    model = recommender()
    strange, plain = model.recommend("007", [("x", 1), (5, 1)]), model.recommend(None, [(5, 1)])
    pd.testing.assert_frame_equal(strange, plain)
    assert strange.attrs == {"new_user": True, "unknown_items": ["x"]}
    assert model.recommend(7.0).attrs == {"new_user": False, "unknown_items": []}
    pd.testing.assert_frame_equal(model.recommend(7.0), model.recommend(" 7"))


def test_feedback_longer_than_an_episode_still_counts():
    model, answers = recommender(plans=True), [(item, True) for item in range(1, 26)]
    history, feedback = model.histories.situation([model.visit(None, answers)], 160)
    assert model.items.take([*history.item, *feedback.shown[0, ::-1]]).to_pylist() == [str(n) for n in range(1, 26)]
    assert (feedback.shown.shape[1], len(history.time)) == (5, 20)
    assert not np.allclose(model.score(None, [99], answers), model.score(None, [99], [(1, False), *answers[1:]]))


@pytest.mark.parametrize("repeats", [False, True])
def test_an_item_answered_again_counts_once_unless_items_repeat(repeats):
    model = recommender(repeats=repeats)
    had = model.catalogue.indices(model.likes(1)["item"][0])[0]
    visits = [model.visit(2), model.visit(1)._replace(answers=[(had, True), (0, True), (had, False)])]
    history, feedback = model.histories.situation(visits, 160)
    assert feedback.shown.tolist() == [[160] * (2 + repeats), [had, 0, had][: 2 + repeats]]
    assert feedback.liked[1, :2].tolist() == [False, True]
    assert (had in history.take(np.array([1])).item) == repeats
    assert history.lengths[0] == model.histories.rows.lengths[visits[0].user]


def test_arguments_may_come_in_any_usual_form():
    model = recommender()
    expected = model.recommend(1, [(5, True), (9, False)], 3)
    frame = pd.DataFrame({"item": [5, 9], "liked": [1, 0]})
    for feedback in (frame, frame.set_index("item")["liked"], frame.to_numpy(), {"5": 1, 9.0: False}):
        pd.testing.assert_frame_equal(model.recommend(np.int64(1), feedback, 3.0), expected)
    pd.testing.assert_frame_equal(model.recommend(1, None), model.recommend(1, ()))
    assert model.score(1, "17").tolist() == model.score(1, [17]).tolist() == model.score(1, 17).tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"feedback": [(1, 4)]}, "not a rating"),
        ({"feedback": [(1, pd.NA)]}, "not a rating"),
        ({"feedback": "17"}, "give pairs"),
        ({"feedback": [17, 42]}, "give pairs"),
        ({"feedback": pd.DataFrame({"item": [1], "rating": [5]})}, "needs a column liked"),
        ({"user": [1, 2], "feedback": [(1, 1)]}, "columns user, item and liked"),
        ({"exclude": [[1]]}, "is no id"),
        ({"where": "cost < 3"}, "Columns of the items: item, title"),
        *(({"k": k}, "at least one") for k in (0, 2.5, "3", None, float("nan"), float("inf"))),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(UserError, match=message):
        recommender().recommend(**arguments)


def test_no_error_names_another_user():
    with pytest.raises(UserError, match=r"^The log has no user '1x'\.$"):
        recommender().likes("1x")


@pytest.mark.parametrize("call", [lambda m: m.recommend(1), lambda m: m.score(1, [2]), lambda m: m.explain(1)])
def test_single_calls_use_one_thread(call, monkeypatch):
    model, seen, before = recommender(), [], torch.get_num_threads()
    scorer = model.agent.scorer
    monkeypatch.setattr(model.agent, "scorer", lambda rows: seen.append(torch.get_num_threads()) or scorer(rows))
    torch.set_num_threads(2)
    try:
        call(model)
        assert (set(seen), torch.get_num_threads()) == ({1}, 2)
    finally:
        torch.set_num_threads(before)
