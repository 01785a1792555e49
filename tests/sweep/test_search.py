import itertools
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import rllib_rec
from rllib_rec.config.loading import load_config
from rllib_rec.runs.files import read_tree
from rllib_rec.runs.run import Run
from rllib_rec.runs.trial import TRAINING_FILE
from rllib_rec.sweep.plan import drawn_settings, plan_setting
from rllib_rec.sweep.schedulers import RememberingASHA, RememberingPBT
from rllib_rec.sweep.searcher import RememberingOptuna
from tests.support import TINY, record, recorded_run

SIGMA = {"search.noise.sigma": {"low": 0.01, "high": 1}}
FOUR = {"search.noise.sigma": [0, 1, 2, 3], "train.iterations": 8}
ASHA = FOUR | {"sweep.scheduler": "asha", "sweep.seeds": 2}
OPTUNA = SIGMA | {"sweep.searcher": "optuna", "train.iterations": 1}


def test_random_search_is_seeded_and_stays_in_range():
    search = SIGMA | {"search.ddpg.batch_size": {"low": 8, "high": 10}, "search.critic.twin": [True, False]}
    config = load_config(None, search | {"sweep.searcher": "random", "sweep.trials": 40})
    drawn = list(drawn_settings(config))
    assert drawn == list(drawn_settings(config))
    assert len({values["noise.sigma"] for values in drawn if 0.01 <= values["noise.sigma"] <= 1}) == 40
    assert {values["ddpg.batch_size"] for values in drawn} == {8, 9, 10}


def statuses(run):
    return [run.status(trial)[0] for trial in run.trials()]


def test_asha_remembers_its_rungs_and_judges_means(tmp_path):
    """The second setting has the luckiest seed and the lower mean. The third cannot be judged yet."""
    curves = [[0, 0.6, 0.7], [0, 0.6], [0, 0.9], [0, 0.1], [0, 0.2], [0]]
    run = recorded_run(tmp_path, ASHA, curves)
    scheduler = RememberingASHA(run)
    assert statuses(run) == list("iissiiii")
    record(run.trial("t0005"), [0.8])
    assert scheduler.on_trial_result(None, "t0005", {"iteration": 2}) == "STOP"
    assert statuses(run) == list("iissssii")
    record(run.trial("t0006"), [0, 0.1])
    record(run.trial("t0007"), [0, 1.0])
    paused = []
    tune = SimpleNamespace(pause_trial=lambda trial, should_checkpoint: paused.append(trial))
    assert [scheduler.on_trial_result(tune, name, {"iteration": 2}) for name in ("t0006", "t0007")] == [
        "NOOP",
        "CONTINUE",
    ]
    assert paused == ["t0006"]


def test_asha_completes_a_verdict_and_does_not_wait_for_a_failed_seed(tmp_path):
    run = recorded_run(tmp_path, ASHA, [[0, 0.6], [0, 0.6], [0, 0.1], [], [0, 0.9], [0, 0.9]])
    run.trial("t0003").end("failed", "Diverged")
    run.trial("t0004").end("stopped", "Weak")
    RememberingASHA(run)
    assert statuses(run) == list("iisfssii")


def test_pbt_remembers_the_last_round(tmp_path):
    class TuneTrial(str):
        config = {"trial": {"values": {"noise.sigma": 0}}}  # noqa: RUF012
        experiment_tag = ""
        run_metadata = SimpleNamespace(
            checkpoint_manager=SimpleNamespace(checkpoint_config=SimpleNamespace(num_to_keep=4))
        )

        def is_finished(self):
            return False

    run = recorded_run(tmp_path, FOUR | {"sweep.scheduler": "pbt"}, [[0, 0.5, 0], [0, 0.9], [0, 0.1], [0, 0.4]])
    scheduler = RememberingPBT(run)
    for trial in run.trials():
        scheduler.on_trial_add(SimpleNamespace(search_alg=None), TuneTrial(trial.id))
    assert scheduler._quantiles() == (["t0002"], ["t0001"])


def test_optuna_learns_from_the_run_folder(tmp_path):
    run = recorded_run(tmp_path, OPTUNA | {"sweep.trials": 50}, [])
    for setting, sigma in enumerate(np.linspace(0.01, 1, 30)):
        record(plan_setting(run, setting, {"noise.sigma": sigma}, set())[0], [1 - abs(sigma - 0.8)])
    proposals = [RememberingOptuna(run, []).suggest("any")["trial"] for _ in range(6)]
    assert [trial["id"] for trial in proposals] == [f"t00{number}" for number in range(30, 36)]
    assert np.median([abs(trial["values"]["noise.sigma"] - 0.8) for trial in proposals]) < 0.12


def drain(run):
    """Start all that the searcher hands out, as a large machine would, then end them. Returns each wave's sigmas."""
    searcher, waves, names = RememberingOptuna(run, []), [], map(str, itertools.count())
    while True:
        started = {}
        while isinstance(suggestion := searcher.suggest(name := next(names)), dict):
            started[name] = run.trial(suggestion["trial"]["id"])
        waves.append([trial.planned["noise.sigma"] for trial in started.values()])
        for name, trial in started.items():
            record(trial, [1 - abs(trial.planned["noise.sigma"] - 0.8)])
            searcher.on_trial_complete(name)
        if suggestion == searcher.FINISHED:
            return waves


def test_optuna_learns_when_all_trials_could_start_at_once(tmp_path):
    sweeps = [drain(recorded_run(tmp_path / str(seed), OPTUNA | {"seed": seed}, [])) for seed in range(0, 400, 100)]
    assert [len(wave) for wave in sweeps[0]] == [5, 6, 5]
    # Blind draws are 0.29 away in the median.
    assert np.median([abs(sigma - 0.8) for waves in sweeps for wave in waves[1:] for sigma in wave]) < 0.17


def test_optuna_repeats_no_setting_and_ends_with_the_space(tmp_path):
    sigmas = [0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.9]
    waves = drain(recorded_run(tmp_path, OPTUNA | {"search.noise.sigma": sigmas}, []))
    assert sorted(itertools.chain(*waves)) == sigmas


def test_optuna_fills_the_gap_of_a_deleted_trial(tmp_path):
    run = recorded_run(tmp_path, OPTUNA | {"sweep.trials": 5}, [])
    drain(run)
    shutil.rmtree(tmp_path / "trials" / "t0001")
    kept = [trial.planned for trial in run.trials()]
    assert [len(wave) for wave in drain(run)] == [1]
    assert statuses(run) == list("fffff")
    assert [trial.planned for trial in run.trials() if trial.id != "t0001"] == kept


@pytest.mark.parametrize(("searcher", "concurrency"), [("optuna", 1), ("random", None)])
def test_asha_stops_all_of_a_settings_seeds_or_none(embedded_ray, tmp_path, searcher, concurrency):
    changes = {"search.ranking.lr": {"low": 1e-5, "high": 0.03, "log": True}, "train.iterations": 3}
    sweep = {"searcher": searcher, "scheduler": "asha", "trials": 4, "seeds": 2, "concurrency": concurrency}
    table = rllib_rec.run_sweep(TINY, out=tmp_path, settings=changes | {"sweep": sweep})
    assert table.groupby("ranking_lr")["seed"].apply(sorted).tolist() == [[0, 1]] * 4
    assert set(zip(table["status"], table["iteration"], strict=True)) == {("finished", 3), ("stopped", 2)}
    assert (table.groupby("setting")["status"].nunique() == 1).all()


def test_pbt_changes_the_settings_of_a_running_trial(embedded_ray, tmp_path):
    table = rllib_rec.run_sweep(
        load_config("pbt", {key: value for key, value in TINY.items() if key != "ddpg.tau"}),
        out=tmp_path,
        # A score that rose by itself would always put the trial that has just reported ahead of those that wait.
        settings={"sweep.trials": 4, "train.iterations": 8, "ranking.enabled": False, "sweep.objective": "hr_at_10"}
        | {"env.steps": 19},
    )
    assert set(zip(table["status"], table["iteration"], strict=True)) == {("finished", 8)}
    history = rllib_rec.history(tmp_path)
    copier = history[history["copied_from"].notna()]["trial_id"].iloc[0]
    own = history[history["trial_id"] == copier]
    assert own["iteration"].tolist() == list(range(1, 9))
    assert (own[["sigma", "theta", "tau"]].nunique() > 1).all()
    assert history["theta"].between(0.05, 1).all()
    # The noise that was really added has the trial's last values: each episode began within the last iteration.
    for trial in Run(tmp_path).trials():
        state = read_tree(trial.checkpoint(8), TRAINING_FILE)
        kicks = sum((1 - trial.values["noise.theta"]) ** (2 * age) for age in range(state["steps"] // 32 % 19))
        assert state["samplers"][0]["noise"].std() == pytest.approx(trial.values["noise.sigma"] * kicks**0.5, rel=0.1)
