import errno
import os
import shutil
import sys
from typing import ClassVar
from unittest.mock import Mock

import filelock
import numpy as np
import pandas as pd
import pytest
from ray import tune
from tensorboardX.proto.event_pb2 import Event

import rllib_rec
from rllib_rec.config.loading import load_config
from rllib_rec.errors import UserError
from rllib_rec.runs.files import read_tree
from rllib_rec.runs.liveness import driving
from rllib_rec.runs.run import Run
from rllib_rec.runs.trial import TRAINING_FILE
from rllib_rec.sweep import memory
from rllib_rec.sweep.launch import TrialFailed
from tests.support import TINY, ratings_frame

pytestmark = pytest.mark.usefixtures("embedded_ray")


def figures(folder):
    return rllib_rec.history(folder).drop(columns=["seconds", "time"])


def test_a_sweep_runs_each_setting_and_seed_and_keeps_best_and_latest(swept):
    table = rllib_rec.trials(swept, sort="trial_id")
    assert table[["sigma", "seed"]].to_numpy().tolist() == [[0, 0], [0, 1], [0.3, 0], [0.3, 1]]
    assert set(zip(table["status"], table["env_steps"], table["updates"], strict=True)) == {("finished", 1920, 60)}
    for row in table.itertuples():
        kept = {path.name for path in (swept / "trials" / row.trial_id).glob("checkpoint_*")}
        assert kept == {f"checkpoint_{row.best_iteration:06d}", "checkpoint_000003"}
    assert {path.name for path in swept.iterdir()} == {"run.json", "log", "trials"}


def test_tensorboard_gets_the_validation_figures(swept):
    # A record is 12 bytes of length and checksum, the event, and 4 of checksum.
    event = Event.FromString((swept / "trials/t0000/events.out.tfevents.000002").read_bytes()[12:-4])
    logged, row = ({value.tag: value.simple_value for value in event.summary.value}, rllib_rec.history(swept).iloc[1])
    assert event.step == 1280
    for name in ("hr_at_10", "dcg_at_10", "user_hr_at_10"):
        assert logged[name] == pytest.approx(row[name])


def test_more_iterations_in_a_moved_folder_equal_an_unbroken_run(swept, tmp_path):
    changes = {"noise.sigma": 0.3, "seed": 1, "train.iterations": 1, "env.fatigue": True}
    rllib_rec.train(TINY, out=tmp_path / "short", settings=changes)
    moved = shutil.move(tmp_path / "short", tmp_path / "moved")
    rllib_rec.resume(moved, iterations=3)
    states = [
        read_tree(trial.checkpoint(3), TRAINING_FILE)
        for trial in (Run(moved).trial("t0000"), Run(swept).trial("t0003"))
    ]
    np.testing.assert_equal(*states)


def test_resume_runs_only_what_is_missing_and_clears_litter(swept, tmp_path):
    run = shutil.copytree(swept, tmp_path / "run")
    shutil.rmtree(run / "trials/t0002")
    for litter in ("trials/t0000/checkpoint_000004/model.safetensors", "trials/t0001/.x.unfinished", "tune-scratch/x"):
        (run / litter).parent.mkdir(exist_ok=True)
        (run / litter).write_text("half")
    rllib_rec.resume(run)
    pd.testing.assert_frame_equal(figures(run), figures(swept))
    assert Run(run).trial("t0001").history == Run(swept).trial("t0001").history
    assert {path.relative_to(run) for path in run.rglob("*")} == {path.relative_to(swept) for path in swept.rglob("*")}


def test_damage_costs_one_trial_which_a_retry_trains_anew(swept, tmp_path):
    run = shutil.copytree(swept, tmp_path / "run")
    for state in (run / "trials/t0000").rglob(TRAINING_FILE):
        state.write_bytes(state.read_bytes()[:-4096] + bytes(4096))
    table = rllib_rec.resume(run, iterations=4).sort_values("trial_id")
    assert table[["status", "iteration"]].to_numpy().tolist() == [["damaged", 3], *[["finished", 4]] * 3]
    assert len(rllib_rec.load(run, "t0000").recommend(1)) == 10
    assert set(rllib_rec.resume(run, retry_failed=True)["status"]) == {"finished"}
    pd.testing.assert_frame_equal(figures(run).query("iteration < 4").reset_index(drop=True), figures(swept))


def test_a_refused_resume_changes_nothing_and_a_total_can_be_lowered(swept, tmp_path):
    run = Run(shutil.copytree(swept, tmp_path / "run"))
    run.reconfigure(load_config(run.config, {"train.iterations": 3000, "resources.cpus": 5000}))
    for iterations, message in [(2, "at least the 3"), (4000, "A trial needs")]:
        with pytest.raises(UserError, match=message):
            rllib_rec.resume(run.folder, iterations=iterations)
    with filelock.FileLock(tmp_path / "run/driver.lock"), pytest.raises(UserError, match="still running"):
        rllib_rec.resume(run.folder, iterations=4000)
    assert Run(run.folder).config.train.iterations == 3000
    run.reconfigure(load_config(run.config, {"resources.cpus": 1}))
    assert set(rllib_rec.resume(run.folder, iterations=3)["status"]) == {"finished"}


class Listener(tune.Callback):
    heard: ClassVar = []

    def on_trial_result(self, iteration, trials, trial, result, **info):
        self.heard.append((trial.config["trial"]["id"], result["iteration"]))


def test_a_users_callback_hears_each_iteration(tmp_path):
    rllib_rec.train(TINY, out=tmp_path, settings={"sweep.callbacks": [f"{__name__}:Listener"]})
    assert Listener.heard == [("t0000", 1), ("t0000", 2)]


class FailsInSetup(tune.Callback):
    def setup(self, **info):
        raise RuntimeError("no tracking server")


class FailsOnResult(tune.Callback):
    def on_trial_result(self, **info):
        raise KeyError("loss")


def test_a_callback_that_fails_in_setup_is_named_and_leaves_nothing(tmp_path):
    with pytest.raises(UserError, match=r"FailsInSetup raised RuntimeError\('no tracking server'\) in setup"):
        rllib_rec.train(TINY, out=tmp_path / "run", settings={"sweep.callbacks": [f"{__name__}:FailsInSetup"]})
    assert not list(tmp_path.iterdir())


def test_a_callback_that_fails_later_leaves_a_run_to_resume(tmp_path):
    settings = {"sweep.callbacks": [f"{__name__}:FailsOnResult"], "train.iterations": 50}
    with pytest.raises(UserError, match=r"KeyError\('loss'\) in on_trial_result.* rllib-rec resume"):
        rllib_rec.train(TINY, out=tmp_path, settings=settings)
    assert rllib_rec.trials(tmp_path)["status"].tolist() == ["interrupted"]


def test_a_trial_whose_process_cannot_start_gives_the_cause(tmp_path, monkeypatch):
    class FailsToStart(tune.Trainable):
        def setup(self, config, **parameters):
            raise ImportError("No module named 'torch'")

    monkeypatch.setattr("rllib_rec.sweep.driver.SweepTrial", FailsToStart)
    monkeypatch.setattr("rllib_rec.sweep.driver.RESTARTS", 0)
    with pytest.raises(TrialFailed, match="ImportError: No module named 'torch'"):
        rllib_rec.train(TINY, out=tmp_path)


def test_train_raises_if_its_trial_fails(tmp_path):
    with pytest.raises(TrialFailed, match="Diverged"):
        rllib_rec.train(TINY, out=tmp_path, settings={"ddpg.lr": 1e6})


def test_a_diverging_trial_fails_alone_and_can_be_retried(tmp_path):
    table = rllib_rec.run_sweep(TINY, out=tmp_path, settings={"search.ddpg.lr": [1e6, 0.001]})
    assert table["status"].tolist() == ["finished", "failed"]
    assert "Diverged" in table["reason"][1]
    Run(tmp_path).trial("t0000").end("failed", "stale")
    assert rllib_rec.resume(tmp_path)["reason"][1] == "stale"
    assert "Diverged" in rllib_rec.resume(tmp_path, retry_failed=True)["reason"][1]


def test_a_write_error_interrupts_the_run_and_resume_finishes_it(swept, tmp_path):
    run = shutil.copytree(swept, tmp_path / "run")
    blocker = run / "trials/t0000/events.out.tfevents.000004"
    blocker.mkdir()
    with pytest.raises(UserError, match=rf"Errno {errno.EISDIR}.*rllib-rec resume"):
        rllib_rec.resume(run, iterations=4)
    assert rllib_rec.trials(run, where="trial_id = 't0000'").loc[0, ["status", "iteration"]].tolist() == [
        "interrupted",
        3,
    ]
    blocker.rmdir()
    assert set(rllib_rec.resume(run)["iteration"]) == {4}


def test_a_time_limit_leaves_a_run_to_resume(tmp_path):
    table = rllib_rec.train(TINY, out=tmp_path, settings={"sweep.max_seconds": 1, "train.iterations": 10_000})
    assert table["status"].tolist() == ["interrupted"]


def test_a_notebook_is_sent_no_empty_outputs(tmp_path, monkeypatch):
    monkeypatch.setattr("ray.tune.progress_reporter.IS_NOTEBOOK", True)
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setitem(sys.modules, "IPython.display", notebook := Mock())
    rllib_rec.train(TINY, out=tmp_path, settings={"sweep.max_seconds": 0.1})
    assert not notebook.mock_calls


def test_a_closed_pipe_does_not_stop_training(tmp_path, monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "w", buffering=1) as pipe, monkeypatch.context() as patches:
        patches.setattr(sys, "stderr", pipe)
        assert rllib_rec.train(TINY, out=tmp_path)["status"].tolist() == ["finished"]


def test_changed_data_is_refused_and_moved_data_is_not(tmp_path):
    frame, file = ratings_frame(), tmp_path / "ratings.csv"
    frame.to_csv(file, index=False)
    rllib_rec.train(TINY, out=tmp_path / "run", data=file)
    frame.iloc[1:].to_csv(file, index=False)
    with pytest.raises(UserError, match="has changed"):
        rllib_rec.resume(tmp_path / "run")
    file.unlink()
    assert rllib_rec.resume(tmp_path / "run")["status"].tolist() == ["finished"]


def test_a_live_run_is_refused(swept):
    with driving(Run(swept).folder), pytest.raises(UserError, match="still running"):
        rllib_rec.resume(swept)


def test_an_existing_folder_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="already exists"):
        rllib_rec.train(TINY, out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"resources.cpus": 5000}, "A trial needs"),
        ({"replay.capacity": 50_000_000, "resources.runners": 5000}, r"needs about \d+"),
        ({"sweep.callbacks": ["os:getcwd"]}, "not a subclass"),
        ({"env.responses": ["nowhere:nothing"]}, "Cannot import"),
        ({"env.min_likes": 5000}, r"No user likes env\.min_likes=5000"),
        ({"evaluation.tracked_user": "nobody"}, "no validation like"),
    ],
)
def test_a_run_that_cannot_work_is_refused_and_leaves_nothing(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        rllib_rec.train(TINY, out=tmp_path / "run", settings=changes)
    assert not list(tmp_path.iterdir())


def test_trials_take_turns_where_memory_holds_only_one(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "estimate_available_memory", lambda: 1.5 * memory.PROCESS)
    rllib_rec.run_sweep(TINY, out=tmp_path, settings={"sweep.seeds": 2, "train.iterations": 20})
    assert rllib_rec.history(tmp_path).sort_values("time")["trial_id"].tolist() == ["t0000"] * 20 + ["t0001"] * 20


def test_a_trial_can_have_a_remote_runner(tmp_path):
    table = rllib_rec.train(TINY, out=tmp_path, data=ratings_frame(), settings={"resources.runners": 1})
    assert table.loc[0, ["status", "env_steps"]].tolist() == ["finished", 1280]
