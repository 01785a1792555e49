import json
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
import torch

import rllib_rec
from rllib_rec.data.dataset import prepare_test_cases
from rllib_rec.data.vocabulary import Vocabulary
from rllib_rec.errors import UserError
from rllib_rec.evaluation.lists import lists_for, read_lists
from rllib_rec.runs.output import save_tables
from rllib_rec.runs.run import Run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return shutil.copytree(Path(__file__).parents[1] / "stored/format_1/run", tmp_path_factory.mktemp("runs") / "run")


@pytest.fixture(scope="module")
def perfect(run):
    """Each test user's held-out likes, from the bottom of the list up."""
    log = Run(run).log()
    test = prepare_test_cases(log, Run(run).config)
    user, item = log.users["user"].take(test.users[test.positives.owner]), log.items["item"].take(test.positives.item)
    frame = pd.DataFrame({"user": user.to_pylist(), "item": item.to_pylist()})
    return frame.assign(rank=frame.groupby("user").cumcount(ascending=False) + 1)


def judged(run, lists):
    return rllib_rec.evaluate(run, only=[], against=lists).set_index("model")


def test_one_baseline_can_be_named_by_a_plain_string(run):
    table = rllib_rec.evaluate(run, only="popularity")
    assert table["model"].iloc[[0, -1]].tolist() == ["policy", "popularity"]
    assert table.attrs["all_baselines"] is False
    with pytest.raises(UserError, match="There is no popular"):
        rllib_rec.evaluate(run, only="popular")


@pytest.mark.parametrize("suffix", ["frame", "csv", "tsv", "parquet", "json"])
def test_perfect_lists_score_one(run, perfect, suffix, tmp_path):
    lists, path = perfect.astype({"user": float, "item": int}), tmp_path / f"lists.{suffix}"
    if suffix == "parquet":
        lists.to_parquet(path)
    elif suffix == "json":
        lists.to_json(path, orient="records")
    else:
        lists.to_csv(path, index=False, sep="\t" if suffix == "tsv" else ",", encoding="utf-8-sig")
    table = judged(run, lists if suffix == "frame" else path)
    assert table.loc["against", ["full_ndcg_at_10", "recall_at_10"]].tolist() == pytest.approx([1, 1])
    assert table.loc["policy", "recall_at_10_over_against"] == pytest.approx(table.loc["policy", "recall_at_10"] - 1)


def test_lists_are_read_as_a_spreadsheet_saves_them(tmp_path):
    (tmp_path / "lists.csv").write_text("Last week\r\n\r\nUser ID;Rank;Product\r\n7;2;a\n  \n7;1;b\r\n;;\r\n")
    assert read_lists(tmp_path / "lists.csv").to_numpy().tolist() == [["7", "b", 1], ["7", "a", 2]]


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet"])
@pytest.mark.parametrize(
    "ids",
    [
        ["@i4", "'@i4", "=1+1", "-x", "+33 1", "-5", "'tis", "tis", "'", "'@only", 'a,"b"', "007", "7", "é"],
        ["1", "2", "none"],
    ],
)
def test_our_own_output_is_read_back_exactly(tmp_path, ids, suffix):
    rows = [{"user": user, "rank": rank, "item": item} for user in ids for rank, item in enumerate(ids, 1)]
    save_tables([pa.Table.from_pylist(rows)], path := tmp_path / f"lists.{suffix}")
    lists = lists_for(read_lists(path), Vocabulary(ids), Vocabulary(ids), k=10**9)
    assert lists.items.tolist() == [list(range(len(ids)))] * len(ids)


def test_ids_without_a_guard_are_matched_too(tmp_path):
    (tmp_path / "lists.csv").write_text("user,rank,item\n@u,1,'@a\n@u,2,@b\n@u,3,'c\n")
    lists = lists_for(read_lists(tmp_path / "lists.csv"), Vocabulary(["@u"]), Vocabulary(["'@a", "@b", "c"]), k=3)
    assert lists.items.tolist() == [[0, 1, 3]]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_run_trained_on_a_gpu_is_evaluated_without_one(run, tmp_path):
    gpu_run = shutil.copytree(run, tmp_path / "run")
    record = json.loads((gpu_run / "run.json").read_text())
    record["config"]["resources"] |= {"device": "cuda", "gpus": 1}
    (gpu_run / "run.json").write_text(json.dumps(record))
    pd.testing.assert_frame_equal(*(rllib_rec.evaluate(each, only="popularity") for each in (gpu_run, run)))
    model = rllib_rec.load(run)
    pairs = pd.MultiIndex.from_product([model.users.to_pylist(), model.items.to_pylist()], names=["user", "item"])
    log = pairs.to_frame(index=False)
    log = log.assign(click=log.index % 2, propensity=1 / len(model.items))
    pd.testing.assert_frame_equal(*(rllib_rec.estimate(each, log, only="popularity") for each in (gpu_run, run)))
    assert "The test" in rllib_rec.report(gpu_run).read_text()


def test_an_unknown_item_takes_its_place_and_a_user_without_a_list_is_a_miss(run, perfect):
    user, users = perfect["user"][0], perfect["user"].nunique()
    lists = pd.DataFrame({"user": user, "rank": [2, 1], "item": [perfect["item"][0], "nothing"]})
    against = judged(run, lists).loc["against"]
    assert against["mrr_at_10"] == pytest.approx(1 / 2 / users)
    assert f"for 1 of {users} users" in against["note"]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"rank": 1}, "repeats"), ({"rank": "top"}, "row 1"), ({"item": None}, "row 1"), ({"item": "x"}, "no item")],
)
def test_faulty_lists_are_refused(run, perfect, change, message):
    with pytest.raises(UserError, match=message):
        judged(run, perfect.assign(**change))


def test_baselines_tuned_on_a_cluster_equal_those_tuned_here(yesterday, tmp_path, monkeypatch):
    only = ["blend", "own_counts", "trending", "tests.evaluation.support:Rare"]
    spread = rllib_rec.evaluate(yesterday / "run", only=only, address="auto").set_index("model")
    assert "half_life" in spread.loc["blend", "note"] and "needs" in spread.loc["own_counts", "note"]
    monkeypatch.setenv("RLLIB_REC_CACHE", str(tmp_path))
    pd.testing.assert_frame_equal(spread, rllib_rec.evaluate(yesterday / "run", only=only).set_index("model"))
    with pytest.raises(UserError, match="HOST:6379"):
        rllib_rec.evaluate(yesterday / "run", address="http://127.0.0.1:1")
