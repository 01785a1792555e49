import re
import shutil

import numpy as np
import pandas as pd
import pytest

import rllib_rec
from rllib_rec.algorithms.agent import Agent
from rllib_rec.algorithms.ranking_training import RankerTraining
from rllib_rec.algorithms.trainer import Trainer
from rllib_rec.config.loading import load_config, with_values
from rllib_rec.data.dataset import prepare
from rllib_rec.data.likes import logged_events
from rllib_rec.data.sources import with_data
from rllib_rec.data.split import settled
from rllib_rec.errors import UserError
from rllib_rec.runs.run import Run
from rllib_rec.serving.catalogue import get_retired_mask
from rllib_rec.serving.http.impressions import ImpressionLog
from rllib_rec.sweep.continuing import Continuation
from tests.serving.support import items_frame, timed_frame
from tests.support import TINY


def newer_frame():
    """With a new user, and an item that comes in time to be trained on."""
    frame = timed_frame()
    added = pd.DataFrame(
        {"user": ["newcomer"] * 20 + [*map(str, range(1, 21))], "item": [*range(1, 21), *["new"] * 20]}
    )
    added = added.astype(str).assign(rating=5, time=frame["time"].median())
    return pd.concat([frame, added])


def merge_rows(model, frame, changes=None, config=None):
    earlier = Continuation(model)
    return earlier, *earlier.merge_log(*with_data(load_config(config or earlier.settings(True), changes), frame))


def started(model, changes=None, frame=None):
    earlier, config, log = merge_rows(model, newer_frame() if frame is None else frame, changes)
    config, start = earlier.start(log, dataset := prepare(log, config), config)
    return earlier.origin, config, start, dataset


@pytest.mark.parametrize("kind", ["run", "model"])
def test_training_starts_from_the_weights_that_saw_no_held_out_row(yesterday, kind, caplog):
    origin, config, start, dataset = started(yesterday / kind)
    assert (config.train.iterations, config.env.fatigue, config.model.dim, caplog.text) == (1, True, 16, "")
    assert len(origin.known.rows.item) == pytest.approx(0.95 * 0.8 * 4500, rel=0.02)
    trainer = Trainer(Agent(config, Agent.from_arrays(config, start["agent"]).shape), dataset, config)
    trainer.go_on_from(start)
    old = origin.agent
    for ours, theirs in [(trainer.ranking.online.encoder, old.ranker.encoder), (trainer.served.actor, old.actor)]:
        for name, weights in theirs.state_dict().items():
            np.testing.assert_array_equal(ours.state_dict()[name], weights)
    for name, weights in trainer.method.critics.state_dict().items():
        np.testing.assert_array_equal(weights, origin.networks["critics"][name])
    assert {"new", "Film 7"} <= {*dataset.catalogue["item"].to_pylist(), *dataset.catalogue["title"].to_pylist()}


def test_a_ranker_that_saw_held_out_likes_is_not_used(yesterday, caplog):
    origin, config, start, _ = started(yesterday / "model", {"split.by": "random", "model.recent": 20})
    assert re.search(r"from 7[4-8]% of the likes", caplog.text)
    agent = Agent.from_arrays(config, start["agent"])
    assert origin.agent.ranker.like_head.vector.weight.any()
    assert not agent.ranker.like_head.vector.weight.any()
    assert config.train.iterations == origin.iterations


@pytest.mark.parametrize("repeats", [False, True])
def test_the_leak_guard_does_not_depend_on_data_repeats(yesterday, caplog, repeats):
    started(yesterday / "model", {"split.by": "random", "model.recent": 20, "data.repeats": repeats})
    # 76% of the rows were the model's training rows.
    assert re.search(r"from 7[4-8]% of the likes", caplog.text)


@pytest.mark.parametrize("kind", ["run", "model"])
@pytest.mark.parametrize("first_quantile", [0, 0.8, 0.95])
def test_any_window_of_the_log_gives_every_row_once(yesterday, kind, first_quantile):
    frame = timed_frame()
    earlier, config, log = merge_rows(yesterday / kind, frame[frame["time"].rank(pct=True) > first_quantile])
    ids = log.users["user"].take(log.user).to_pylist(), log.items["item"].take(log.item).to_pylist()
    rows = zip(*ids, log.time, logged_events(log, config.data).liked, strict=True)
    assert sorted(rows) == sorted(zip(frame["user"], frame["item"], frame["time"], frame["rating"] > 3, strict=True))
    assert sorted(log.time[earlier.new_row_mask]) == sorted(frame["time"])[4275:]


@pytest.mark.parametrize("kind", ["run", "model"])
@pytest.mark.parametrize("config", [None, {"algorithm": "supervised"}])
def test_inferred_settings_stay_as_they_were(yesterday, kind, config):
    likes = timed_frame().query("rating > 3")
    repeated = pd.concat([likes.assign(time=likes["time"] + days * 1e6) for days in (1, 2, 3)])
    # Alone, these rows would turn data.repeats on, and their ratings would look like play counts.
    for frame, like_count in [(repeated, len(repeated)), (repeated.assign(rating=[4] + [1] * (len(repeated) - 1)), 1)]:
        earlier, merged_config, log = merge_rows(yesterday / kind, frame, config=config)
        merged_config = settled(merged_config, log)
        assert (merged_config.data.repeats, merged_config.data.like_above) == (False, 3)
        assert merged_config.data.session_repeats is False
        assert (merged_config.split.by, merged_config.sweep.objective) == ("time", "full_ndcg_at_10")
        assert logged_events(log, merged_config.data).liked[earlier.new_row_mask].sum() == like_count
    assert merge_rows(yesterday / kind, repeated, {"data.repeats": True}, config)[1].data.repeats


def test_the_server_log_is_read_by_its_own_layout(yesterday, tmp_path):
    impressions = ImpressionLog(tmp_path / "shown.jsonl", has_propensities=True)
    impressions.record("visitor", "s1", [], ["1", "2"], [0.5, 0.5])
    impressions.click("visitor", "2")
    impressions.close()
    earlier = Continuation(yesterday / "model")
    inherited = {"data.columns.user": "customer", "data.separator": ";", "data.propensity": 0.1}
    earlier.origin = earlier.origin._replace(config=with_values(earlier.origin.config, inherited))
    config, log = earlier.merge_log(*with_data(load_config(earlier.settings(True)), tmp_path / "shown.jsonl"))
    assert logged_events(log, config.data).liked[earlier.new_row_mask].tolist() == [False, True]
    assert (config.data.like_above, config.data.columns.user, earlier.has_impressions) == (3, "customer", True)


@pytest.mark.parametrize("columns", [["item"], ["item", "title"], ["item", "title", "genres", "price"]])
def test_only_an_items_file_retires_an_item(yesterday, columns):
    today = pd.DataFrame({"user": "1", "item": ["1", "new"], "rating": 5, "time": 2e9})
    for changes, expected in [({}, []), ({"data.items": items_frame()[columns].query("item != 7")}, ["7", "new"])]:
        items = merge_rows(yesterday / "model", today, changes)[2].items
        assert items["item"].filter(get_retired_mask(items)).to_pylist() == expected


def test_another_algorithm_gets_the_ranker_and_a_whole_run(yesterday, caplog):
    _, config, start, _ = started(yesterday / "model", {"algorithm": "ppo"})
    assert (config.train.iterations, start["networks"], "policy starts afresh" in caplog.text) == (10, {}, True)
    assert Agent.from_arrays(config, start["agent"]).ranker.like_head.vector.weight.any()


def test_the_run_is_an_ordinary_one(yesterday, tmp_path):
    model, run = shutil.copytree(yesterday / "model", tmp_path / "model"), tmp_path / "run"
    items = pd.concat([items_frame(), pd.DataFrame([{"item": "new", "title": "New", "genres": "Noir", "price": 1}])])
    # With hardly any learning, a good figure can only come from the model.
    settings = {"data.items": items.astype({"item": str}), "ranking.lr": 1e-6}
    table = rllib_rec.train(out=run, data=newer_frame(), start_from=model, settings=settings)
    shutil.rmtree(model)
    assert table["iteration"].tolist() == [1]
    assert "is not clearly different from the model of --from: NDCG@10" in table.attrs["comparison"]
    assert rllib_rec.resume(run, iterations=2)["iteration"].tolist() == [2]
    hr = rllib_rec.evaluate(run, only=["popularity"]).set_index("model")["hr_at_10"]
    assert hr["supervised"] > hr["popularity"] + 0.03
    rllib_rec.export(run, tmp_path / "today")
    today = rllib_rec.load(tmp_path / "today").recommend("newcomer", only=["new"])
    assert (today["title"].tolist(), today.attrs["new_user"]) == (["New"], False)
    assert Run(run).config.env.steps == TINY["env.steps"]


def test_export_rejects_a_clearly_worse_model_unless_forced(yesterday, tmp_path):
    # Under a random split the ranker starts afresh, and without training it ranks by popularity.
    settings = {"split.by": "random", "algorithm": "supervised", "ranking.enabled": False, "train.iterations": 1}
    new_users = timed_frame().assign(user=lambda frame: "new " + frame["user"])
    table = rllib_rec.train(out=tmp_path / "run", data=new_users, start_from=yesterday / "model", settings=settings)
    assert "is clearly worse than the model of --from" in table.attrs["comparison"]
    with pytest.raises(UserError, match=r"clearly worse.*--force"):
        rllib_rec.export(tmp_path / "run", tmp_path / "model")
    assert not (tmp_path / "model").exists()
    rllib_rec.export(tmp_path / "run", tmp_path / "model", force=True)
    assert len(rllib_rec.load(tmp_path / "model").recommend("1")) == 10


def test_a_refit_takes_its_length_and_reliance_from_the_winner(yesterday, tmp_path, monkeypatch):
    monkeypatch.setattr(RankerTraining, "_validate", lambda _: pytest.fail("No row is held out to validate on."))
    rllib_rec.export(yesterday / "run", tmp_path, refit=True)
    winner, refitted = Continuation(yesterday / "run").origin.agent, rllib_rec.load(tmp_path).agent
    assert (refitted.ranker.updates, refitted.ranker.reliance) == (winner.ranker.updates, winner.ranker.reliance)


def test_a_refit_that_is_clearly_worse_than_its_winner_is_rejected(yesterday, tmp_path, monkeypatch):
    def train_badly(training, update_count):
        training.average.like_head.gate[-1].bias.fill_(-5)  # The least popular items come first.
        return 0.0

    monkeypatch.setattr(RankerTraining, "train", train_badly)
    with pytest.raises(UserError, match="clearly worse than the winner"):
        rllib_rec.export(shutil.copytree(yesterday / "run", tmp_path / "run"), tmp_path / "model", refit=True)


def test_what_cannot_go_on_is_refused_before_anything_is_written(yesterday, tmp_path):
    other = newer_frame().assign(item=lambda frame: "other " + frame["item"])
    for arguments, message in [
        ({"start_from": "tests/stored/format_1/model"}, "train without --from"),
        ({"data": None}, "give the newer log with --data"),
        ({"data": other}, "none of the"),
        ({"settings": {"model.dim": 8}}, r"model\.dim=16"),
    ]:
        with pytest.raises(UserError, match=message):
            rllib_rec.train(
                out=tmp_path / "run", **{"data": newer_frame(), "start_from": yesterday / "model"} | arguments
            )
    assert not (tmp_path / "run").exists()
