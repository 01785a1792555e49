"""Runs of two settings and two seeds, whose checkpoints are a few numbers each."""

import shutil

import numpy as np
import pytest

import rllib_rec
from rllib_rec.errors import UserError
from rllib_rec.runs.files import read_arrays, write_arrays
from rllib_rec.runs.recovery import examine, retry, tidy
from rllib_rec.runs.trial import MODEL_FILE, TRAINING_FILE
from tests.support import record, recorded_run

CURVES = [[0.2, 0.3, 0.1], [0.2, 0.4, 0.1], [0.2, 0.8, 0.1], [0.2, 0.9, 0.1]]


@pytest.fixture
def run(tmp_path):
    run = recorded_run(tmp_path, {"search.noise.sigma": [0, 0.3], "sweep.seeds": 2, "train.iterations": 4}, [])
    for trial, curve in zip(run.trials(), CURVES, strict=True):
        for iteration, score in enumerate(curve, 1):
            for name in (MODEL_FILE, TRAINING_FILE):
                write_arrays(trial.checkpoint(iteration), name, {"weights": np.full(100, score)})
            record(trial, [score])
    return run


def zero_the_end(path):
    path.write_bytes(path.read_bytes()[:-40] + bytes(40))


def stored(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file() and file.name != "outcome.json"}


HARMS = {"zeroed": zero_the_end, "emptied": lambda path: path.write_text(""), "deleted": lambda path: path.unlink()}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("name", ["progress.json", f"checkpoint_000002/{MODEL_FILE}"])
def test_damage_costs_one_trial_is_named_and_deletes_nothing(run, tmp_path, caplog, name, harm):
    file = tmp_path / "trials/t0003" / name
    whole = file.read_bytes()
    HARMS[harm](file)
    table = rllib_rec.trials(tmp_path).set_index("trial_id")
    assert table.index[table["status"] == "damaged"].tolist() == ["t0003"]
    assert name in table["reason"]["t0003"]
    assert run.winner().id == "t0002"
    assert name in caplog.text

    before = stored(tmp_path)
    examine(run)
    tidy(run)
    assert stored(tmp_path) == before
    file.write_bytes(whole)
    examine(run)
    assert (run.winner().id, run.status(run.winner())) == ("t0003", "interrupted")


@pytest.mark.parametrize("harm", HARMS)
def test_a_lost_plan_is_named_and_its_trial_keeps_its_setting(run, tmp_path, harm):
    HARMS[harm](tmp_path / "trials/t0003/plan.json")
    trial = run.trial("t0003")
    assert "plan.json" in trial.damage
    assert (trial.setting, trial.planned) == (1, {"noise.sigma": 0.3, "seed": 1})


def test_lost_training_states_keep_every_history_and_model(run, tmp_path):
    for file in tmp_path.rglob(TRAINING_FILE):
        file.unlink()
    before = stored(tmp_path)
    examine(run)
    tidy(run)
    assert stored(tmp_path) == before
    assert all(TRAINING_FILE in trial.damage for trial in run.trials())
    assert run.winner().id == "t0003"


def test_a_damaged_latest_state_gives_way_to_the_best(run, tmp_path, caplog):
    zero_the_end(tmp_path / "trials/t0000/checkpoint_000003" / TRAINING_FILE)
    examine(run)
    assert [(run.status(trial), len(trial.history)) for trial in run.trials()[:2]] == [
        ("interrupted", 2),
        ("interrupted", 3),
    ]
    assert "t0000 goes on from iteration 2" in caplog.text


def test_a_retry_starts_anew_and_keeps_the_old_files(run, tmp_path):
    (tmp_path / "trials/t0003/progress.json").write_text("")
    retry(run)
    assert (run.status(run.trial("t0003")), run.trial("t0003").planned["noise.sigma"]) == ("interrupted", 0.3)
    aside = run.folder / "damaged" / (run.folder / "damaged").names()[0]
    assert read_arrays(aside / "checkpoint_000002", MODEL_FILE)["weights"][0] == 0.9


def test_a_stopped_trial_is_stopped_again_once_restored(run, tmp_path):
    run.trial("t0000").end("stopped", "weak")
    model = tmp_path / "trials/t0000/checkpoint_000002" / MODEL_FILE
    model.rename(tmp_path / "copy")
    examine(run)
    assert run.status(run.trial("t0000")) == "damaged"
    (tmp_path / "copy").rename(model)
    examine(run)
    assert run.trial("t0000").outcome["reason"] == "weak"


def test_loading_a_damaged_trial_names_the_file(run, tmp_path):
    zero_the_end(tmp_path / "trials/t0000/checkpoint_000002" / MODEL_FILE)
    shutil.rmtree(tmp_path / "trials/t0001/checkpoint_000002")
    (tmp_path / "trials/t0002/progress.json").write_text("")
    for trial, message in {
        "t0000": "safetensors is damaged",
        "t0001": "is missing",
        "t0002": "json is damaged",
    }.items():
        with pytest.raises(UserError, match=message):
            rllib_rec.load(tmp_path, trial)


def test_a_model_replaced_while_the_run_is_read_is_no_damage(run):
    seen, running = run.trial("t0003"), run.trial("t0003")
    write_arrays(running.checkpoint(4), MODEL_FILE, {})
    record(running, [0.95])
    assert seen.check_model("hr_at_10")


def test_stray_folders_and_an_empty_heartbeat_change_nothing(run, tmp_path):
    shutil.copytree(tmp_path / "trials/t0001", tmp_path / "trials/t0001 copy")
    (tmp_path / "trials/.DS_Store").write_text("")
    (tmp_path / "driver.json").write_text("")
    table = rllib_rec.trials(tmp_path)
    assert (len(table), table["trial_id"][table["winner"]].tolist()) == (4, ["t0003"])


def test_tidy_leaves_the_current_model_and_a_users_copy(run, tmp_path):
    for name in ("current", "checkpoint_000002 copy"):
        write_arrays(run.trial("t0003").folder / name, MODEL_FILE, {})
    before = stored(tmp_path)
    tidy(run)
    assert stored(tmp_path) == before
