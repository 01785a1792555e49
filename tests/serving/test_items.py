from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rllib_rec
from rllib_rec.errors import UserError
from rllib_rec.serving.recommender import Recommender
from tests.serving.support import recommender, timed_frame, trained

NEW = pd.DataFrame({"item": ["a", "b", "c", "1"], "title": [*"ABC", "Old"], "genres": ["Drama", "Horror", "Drama", ""]})


def test_similar_items_are_liked_by_the_same_users():
    model, frame = recommender(), timed_frame().query("rating > 3")
    together = pd.crosstab(frame["user"], frame["item"]).corr()
    popular = frame["item"].value_counts().index[:20]
    for item in popular:
        similar = model.similar(item, 5)
        assert (item in set(similar["item"]), similar["score"].is_monotonic_decreasing) == (False, True)
    closeness = [together[item].reindex(model.similar(item, 5)["item"]).mean() for item in popular]
    assert np.mean(closeness) > together[popular].to_numpy().mean() + 0.1


@pytest.mark.parametrize("plans", [False, True])
def test_new_items_are_scored_by_their_features(plans):
    model = recommender(plans=plans)
    model.similar(1)
    grown = model.with_items(NEW.assign(price=5))
    np.testing.assert_allclose(grown.score(1, model.items, [(5, 1)]), model.score(1, model.items, [(5, 1)]), atol=1e-4)
    a, b, c = grown.score(1, [*"abc"], [(4, 1)])
    assert a == pytest.approx(c) != pytest.approx(b)
    assert set(grown.recommend(1, [("c", 1)], where="title in ('A', 'C', 'Old')")["item"]) == {"a"}
    assert grown.similar("a", 1)["item"][0] == "c"
    assert grown.explain(1, item="a").attrs["sentence"].startswith("A ")
    rows = grown.agent.space.table.split(grown.agent.space.table.rows[grown.catalogue.indices(["a", 4])])
    assert rows.categories[0].tolist() == rows.categories[1].tolist()
    assert model.recommend(only=["a"]).attrs["unknown_items"] == ["a"]


@pytest.mark.parametrize("plans", [False, True])
def test_retired_items_are_history_but_are_never_recommended(plans):
    config, agent, log = trained(plans=plans)
    model = Recommender(config, agent, log)
    retired = [*model.recommend(1, k=3)["item"], *model.similar(1, 3)["item"], model.likes(1)["item"][0]]
    listed = ~np.isin(model.items.to_pylist(), retired)
    items = log.items.drop_columns("listed").append_column("listed", [listed])
    reduced = Recommender(config, agent, replace(log, items=items))
    # The same scores as a filter gives, so the user's rows of retired items still count.
    for user in (1, None, [1, 2]):
        pd.testing.assert_frame_equal(reduced.recommend(user), model.recommend(user, exclude=retired))
    assert next(reduced.recommend_all()).equals(next(model.recommend_all(exclude=retired)))
    assert reduced.recommend(1, only=retired).empty
    assert set(reduced.similar(1, 1000)["item"]) == set(model.items.to_pylist()) - {"1", *retired}
    assert reduced.explain(1).attrs["sentence"].startswith(f"{reduced.recommend(1)['title'][0]} ")
    # The server explores among the items whose score is finite.
    assert not reduced.slate([reduced.visit()], 1).all_scores[0, ~listed].isfinite().any()


def test_long_lists_for_everyone_come_in_bounded_tables(monkeypatch):
    model = recommender()
    expected = pa.concat_tables(model.recommend_all(k=10**9)).select(["user", "rank"])
    monkeypatch.setattr("rllib_rec.serving.everyone.MAX_ROWS_PER_TABLE", 1000)
    tables = list(model.recommend_all(k=10**9))
    assert max(map(len, tables)) <= 1000
    assert pa.concat_tables(tables).select(["user", "rank"]).equals(expected)


def test_score_rejects_unknown_ids():
    model = recommender()
    with pytest.raises(UserError, match=r"no user 'nobody'.*user=None"):
        model.score("nobody", [1])
    with pytest.raises(UserError, match="no item 'nothing'"):
        model.score(1, [1], [("nothing", True)])
    top = model.recommend("nobody", k=3)
    np.testing.assert_allclose(model.score(None, top["item"]), top["score"], atol=1e-5)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (NEW[["item", "title"]], "none of the model's"),
        (NEW.assign(cost=1), "no column cost"),
        (NEW.assign(price="cheap"), "another kind"),
        (NEW[3:], "knows all"),
    ],
)
def test_items_that_cannot_be_added_are_refused(frame, message):
    with pytest.raises(UserError, match=message):
        recommender().with_items(frame)


@pytest.mark.parametrize("stored", ["format_1", "format_1_classic"])
def test_older_models_answer_or_refuse(stored):
    model = rllib_rec.load(f"tests/stored/{stored}/model")
    assert len(model.similar(1, 3)) == len(model.recommend(1, [(4, 1)], 3, exclude=[2])) == 3
    with pytest.raises(UserError, match="train it again"):
        model.with_items(NEW[["item"]])
