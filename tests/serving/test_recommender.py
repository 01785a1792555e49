import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rllib_rec
from rllib_rec.errors import UserError
from tests.support import CLASSIC, TINY, ratings_frame


@pytest.fixture(scope="module")
def recommender(swept):
    return rllib_rec.load(swept)


@pytest.fixture(scope="module")
def rated():
    return ratings_frame().groupby("user")["item"].apply(list)


def test_users_get_their_own_lists_of_unrated_items(recommender, rated):
    everyone = pa.concat_tables(recommender.recommend_all(k=5)).to_pandas()
    lists = everyone.groupby("user")["item"].apply(tuple)
    assert len(lists) == 150
    assert lists.nunique() > 50
    assert not any(set(items) & set(rated[user]) for user, items in lists.items())
    for user in rated.index[:5]:
        one = recommender.recommend(int(user), k=5)
        assert (tuple(one["item"]), list(one)) == (lists[user], ["item", "score", "title"])
        assert recommender.score(user, one["item"])[0] == pytest.approx(one["score"][0])


def test_a_list_runs_out_rather_than_repeat_what_was_rated(recommender, rated):
    user = rated.index[0]
    assert sorted([*recommender.recommend(user, k=1000)["item"], *rated[user]]) == sorted(recommender.items.to_pylist())


def test_feedback_steers_new_and_known_users(recommender, rated):
    for user in (None, rated.index[0]):
        first = recommender.recommend(user)["item"][0]
        liked, missed = (recommender.recommend(user, [(first, answer)]) for answer in (True, False))
        assert first not in {*liked["item"], *missed["item"]}
        assert not np.allclose(liked["score"], missed["score"])
        pd.testing.assert_frame_equal(recommender.recommend(user, [(first, 0), (first, 1)]), liked)
    many = [(item, 1) for item in recommender.items.to_pylist()[:150]]
    assert len(recommender.recommend(feedback=many, k=50)) == 10


def test_an_export_needs_neither_ray_nor_the_run(swept, recommender, tmp_path):
    rllib_rec.export(shutil.copytree(swept, tmp_path / "run"), tmp_path / "model")
    shutil.rmtree(tmp_path / "run")
    assert {path.suffix for path in (tmp_path / "model").iterdir()} == {".json", ".safetensors", ".parquet"}
    script = (
        "import sys, rllib_rec; model = rllib_rec.load(sys.argv[1]); model.explain(1); "
        "print(*model.recommend(1)['item'], 'ray' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model"], text=True)
    assert printed.split() == [*recommender.recommend(1)["item"], "False"]


def test_a_refit_trains_on_every_row(swept, tmp_path):
    rllib_rec.export(swept, tmp_path, refit=True)
    refitted, frame = rllib_rec.load(tmp_path), ratings_frame()
    likes = frame[frame["rating"] > 3]
    expected = likes["item"].value_counts().reindex(refitted.items.to_pylist(), fill_value=0) / likes["user"].nunique()
    posterior = refitted.agent.ranker.posterior
    np.testing.assert_allclose(posterior.rate[:-1] * posterior.unit, expected, atol=1e-6)
    assert refitted.agent.ranker.like_head.vector.weight.any()


def test_evaluate_sets_the_policy_beside_every_baseline(swept):
    table = rllib_rec.evaluate(swept).set_index("model")
    assert set(table.index) >= {"policy", "supervised", "random", "popularity", "ease", "ials", "linucb", "diverse"}
    hr = table["hr_at_10"]
    assert hr["random"] < hr["popularity"] < min(hr["policy"], hr["ease"], hr["ials"])
    assert ((table["hr_at_10_low"] < hr) & (hr < table["hr_at_10_high"])).all()
    best = hr.drop(["policy", "supervised", "fixed_weights"]).max()
    assert table.loc["policy", "hr_at_10_diff"] == pytest.approx(hr["policy"] - best)


def test_the_classic_model_serves_known_users_only(embedded_ray, tmp_path):
    rllib_rec.train(TINY | CLASSIC, out=tmp_path / "run")
    classic = rllib_rec.load(tmp_path / "run")
    items = classic.items.to_pylist()
    assert classic.score(1, items).argsort().tolist() != classic.score(2, items).argsort().tolist()
    rllib_rec.train(TINY | {"algorithm": "supervised", "train.iterations": 1}, out=tmp_path / "plain")
    # Baselines play over the whole catalogue, whatever the policy was trained on.
    beside = [
        rllib_rec.evaluate(run, only=["ease"]).set_index("model") for run in (tmp_path / "run", tmp_path / "plain")
    ]
    assert beside[0].loc["ease", "episode_return"] == beside[1].loc["ease", "episode_return"]
    with pytest.raises(UserError, match="give --user"):
        classic.recommend(feedback=[(1, True)])
    with pytest.raises(UserError, match=r"critic\.combiner=linear"):
        classic.explain(1)
