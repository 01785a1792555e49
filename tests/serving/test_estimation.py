import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import rllib_rec
from rllib_rec.errors import UserError
from rllib_rec.runs.logs import write_log
from rllib_rec.runs.run import Run
from rllib_rec.serving.estimation import estimate
from tests.support import TINY, ratings_frame

UNIFORM = {"data.propensity": 1 / 160}


def trained(folder, data, by="random"):
    rllib_rec.run_sweep(TINY, data=data, out=folder, settings={"algorithm": "supervised", "split.by": by})
    return folder


@pytest.fixture(scope="module")
def run(embedded_ray, tmp_path_factory):
    return trained(tmp_path_factory.mktemp("runs") / "run", ratings_frame())


@pytest.fixture(scope="module")
def shown():
    """Every pair that the model does not know, once. Even items are clicked."""
    known = ratings_frame()
    pairs = pd.MultiIndex.from_product([[*known["user"].unique(), "new"], known["item"].unique()])
    frame = pairs.difference(pd.MultiIndex.from_frame(known[["user", "item"]])).to_frame(False, ["user", "item"])
    propensity = 1 / frame.groupby("user")["item"].transform("size")
    return frame.assign(click=1 - frame["item"].astype(int) % 2, propensity=propensity)


def test_the_estimate_is_the_click_rate_of_the_lists_that_are_served(run, shown, tmp_path):
    model, rows = rllib_rec.load(run), shown.groupby("user").size()
    lists = {user: model.recommend(None if user == "new" else user, k=5)["item"].astype(int) for user in rows.index}
    truth = np.average([(items % 2 == 0).mean() for items in lists.values()], weights=rows)
    table = estimate(run, shown, k=5, only="popularity")
    assert table["model"].unique().tolist() == ["policy", "supervised", "popularity", "logging"]
    assert table["value"][:2].tolist() == pytest.approx([truth, truth])
    rllib_rec.export(run, tmp_path / "model")
    assert estimate(tmp_path / "model", shown, k=5)["value"][:3].tolist() == pytest.approx(table["value"][:3].tolist())


def test_retired_items_are_in_no_list(run, shown, tmp_path):
    copy = Run(shutil.copytree(run, tmp_path / "run"))
    log = copy.log()
    is_even = np.array(log.items["item"].to_pylist(), int) % 2 == 0
    write_log(copy.folder / "log", replace(log, items=log.items.append_column("listed", [is_even])))
    table = estimate(copy.folder, shown, only="popularity")
    assert table["value"][table["estimator"] == "snips"].tolist()[:3] == pytest.approx([1, 1, 1])


def test_another_system_may_list_items_that_the_model_does_not_know(run, shown):
    users = shown["user"].unique()
    extra = pd.DataFrame({"user": users, "item": "unheard of", "click": 1, "propensity": 0.01})
    table = estimate(run, pd.concat([shown, extra]), against=extra[["user", "item"]].assign(rank=1), only=[])
    snips = table[table["estimator"] == "snips"].set_index("model")
    assert snips.loc["against", "value"] == pytest.approx(1)
    assert snips.loc["policy", "over_against"] == pytest.approx(snips.loc["policy", "value"] - 1)
    assert f"{len(users)} rows show an item that the model does not know" in table.attrs["sentence"]


def test_propensities_that_are_off_are_named(run, shown):
    correct, doubled = (estimate(run, shown.assign(propensity=shown["propensity"] * by), only=[]) for by in (1, 2))
    assert "weights average" not in correct.attrs["sentence"]
    assert "weights average 0.50 for policy" in doubled.attrs["sentence"]
    assert doubled["value"][:3].tolist() == pytest.approx([np.nan, *correct["value"][1:3]], nan_ok=True)


def test_k_may_exceed_the_catalog_up_to_a_limit_on_memory(run, shown, monkeypatch):
    against = shown[["user", "item"]].assign(rank=np.arange(len(shown)))
    table = estimate(run, shown, k=10**9, against=against, only=[])
    assert table["value"][table["estimator"] == "snips"].tolist() == pytest.approx([shown["click"].mean()] * 4)
    monkeypatch.setattr("rllib_rec.serving.estimation.MAX_LIST_ENTRIES", 151 * 20)
    with pytest.raises(UserError, match="k of at most 20"):
        estimate(run, shown, k=10**9, only=[])


def test_on_the_runs_own_log_only_the_test_rows_are_used(embedded_ray, shown, tmp_path):
    log = shown.sample(frac=1, random_state=0).assign(time=np.arange(len(shown)))
    table = estimate(trained(tmp_path / "run", log, "time"), log, only="popularity")
    last = log[-round(len(log) / 10) :]
    assert (table.attrs["rows"], table.attrs["left_out"]) == (len(last), len(log) - len(last))
    assert table["value"].iloc[-1] == pytest.approx(last["click"].mean())


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda log: log.drop(columns="propensity"), None, "no propensities"),
        (lambda log: log.drop(columns="click"), None, "Every row"),
        (lambda log: log[::100], None, "Too few effective rows"),
        (lambda log: log, {"env.steps": 5}, "not env"),
        (lambda log: ratings_frame()[::3], UNIFORM, "1,500 that the model was trained on"),
    ],
)
def test_a_log_that_cannot_tell_gets_no_number(run, shown, change, settings, message):
    with pytest.raises(UserError, match=message):
        estimate(run, change(shown), settings=settings)
