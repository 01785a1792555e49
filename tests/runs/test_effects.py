import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel
from statsmodels.formula.api import ols

import rllib_rec
from benchmarks.effects import DESIGNS, TRUTHS, counts
from rllib_rec.errors import UserError
from rllib_rec.runs.effects import key_effects
from tests.support import record, recorded_run

GRID = {"search.noise.sigma": [0, 0.2, 0.4], "search.critic.twin": [False, True], "sweep.seeds": 3}


def on_grid(search, truth, seeds=2):
    planned = [dict(zip(search, point, strict=True)) for point in itertools.product(*search.values())]
    noise = np.random.default_rng(0).normal(0, 0.003, (len(planned), seeds))
    scores = pd.DataFrame(0.7 + noise + [[truth(**values)] for values in planned])
    return key_effects(search, dict(enumerate(planned)), scores).set_index("key")


def swept(folder, curve, changes=None):
    """`curve` gives a trial's scores by iteration, from its sigma."""
    run, random = recorded_run(folder, GRID | (changes or {}), []), np.random.default_rng(0)
    for trial in run.trials():
        record(trial, np.add(curve(trial.planned["noise.sigma"]), random.normal(0, 0.003)).tolist())
    return run


def end(run, status):
    for trial in run.trials():
        if len(trial.history) < 2:
            trial.end(status, "")
    return rllib_rec.trials(run.folder, effects=True).set_index("key")


def test_two_values_give_the_paired_t_interval():
    scores = np.array([[0.50, 0.60, 0.55, 0.45], [0.521, 0.619, 0.572, 0.469]])
    row = key_effects({"tau": [1, 2]}, {0: {"tau": 1}, 1: {"tau": 2}}, pd.DataFrame(scores)).iloc[0]
    assert (row["low"], row["high"]) == pytest.approx(ttest_rel(scores[1], scores[0]).confidence_interval(0.98))
    assert (row["effect"], row["matters"], row["best"]) == (pytest.approx(0.02025), True, "2")


def test_a_grid_with_a_hole_equals_the_regression_written_out():
    search = {"a": [0, 1], "b": [0, 1, 2], "c": [0, 1]}
    settings = pd.DataFrame(itertools.product(*search.values()), columns=list(search))[1:]
    scores = pd.DataFrame(np.random.default_rng(0).normal(size=(11, 3)), settings.index).add(3 * settings["a"], axis=0)
    trials = settings.join(scores).melt(list(search), var_name="seed")
    expected = ols("value ~ a + C(b) * c + C(seed)", trials).fit().conf_int(0.02).loc["a"]
    table = key_effects(search, settings.to_dict("index"), scores).set_index("key")
    assert table.loc["a", ["low", "high"]].tolist() == pytest.approx(expected.tolist())


def test_a_key_that_matters_only_with_another_is_found_and_a_third_is_not_credited():
    table = on_grid({"a": [0, 1], "b": [0, 1], "c": ["x", "y"]}, lambda a, b, c: 0.05 * (a ^ b))
    assert table["matters"][["a", "b"]].tolist() == [True, True]
    assert "other keys" in table["note"]["a"]
    assert not table["matters"].fillna(False)["c"]


@pytest.mark.parametrize("seeds", [1, 2])
def test_two_settings_cannot_tell(seeds):
    assert on_grid({"a": [0, 1]}, lambda a: 0.01 * a, seeds)["matters"].isna().all()


def test_copies_made_by_a_key_without_any_effect_are_no_evidence():
    planned = [{"a": a, "idle": idle} for a in (0, 1) for idle in range(4)]
    scores = pd.DataFrame([[0.70, 0.71]] * 4 + [[0.703, 0.712]] * 4)
    table = key_effects({"a": [0, 1], "idle": [0, 1, 2, 3]}, dict(enumerate(planned)), scores).set_index("key")
    assert table["matters"].to_dict() == {"a": None, "idle": False}


def test_copies_still_count_in_the_average():
    search = {"a": [0, 1], "b": [0, 1], "c": [0, 1]}
    settings = pd.DataFrame(itertools.product(*search.values()), columns=list(search))
    scores = pd.DataFrame([[0.2, 0.2]] * 4 + [[0.4, 0.41], [0.41, 0.4], [0.7, 0.71], [0.71, 0.7]])
    table = key_effects(search, settings.to_dict("index"), scores).set_index("key")
    assert table["effect"]["a"] == pytest.approx(0.555 - 0.2)


def test_a_run_gives_a_row_for_each_key(tmp_path):
    run = swept(tmp_path, lambda sigma: [0.1, 0.73 if sigma == 0.2 else 0.7])
    table = rllib_rec.trials(run.folder, effects=True)
    assert table[["key", "matters"]].to_numpy().tolist() == [["noise.sigma", True], ["critic.twin", False]]
    assert table["low"][0] < 0.03 < table["high"][0]
    assert table["best"][0] == "0.2"
    with pytest.raises(UserError, match="--where"):
        rllib_rec.trials(run.folder, effects=True, where="sigma > 0")


def test_stopped_trials_are_compared_at_the_same_iteration(tmp_path):
    table = end(swept(tmp_path, lambda sigma: [0.5, 0.9] if sigma else [0.5]), "stopped")
    assert table["effect"]["noise.sigma"] < 0.01
    assert table["matters"].isna().all()
    assert "iteration 1" in table["note"]["noise.sigma"]


def test_a_value_that_always_fails_does_not_clear_its_key(tmp_path):
    table = end(swept(tmp_path, lambda sigma: [0.5, 0.7] if sigma else []), "failed")
    assert table["matters"].to_dict() == {"noise.sigma": None, "critic.twin": False}


def test_pbt_and_a_sweep_without_results_cannot_tell(tmp_path):
    sigma = {"search.noise.sigma": [0, 0.2, 0.4], "sweep.seeds": 2}
    curves = [[0, score] for score in (0.1, 0.101, 0.5, 0.502, 0.9, 0.9)]
    pbt = recorded_run(tmp_path / "pbt", sigma | {"sweep.scheduler": "pbt"}, curves)
    for run in (pbt, recorded_run(tmp_path / "new", sigma, [])):
        assert rllib_rec.trials(run.folder, effects=True)["matters"].tolist() == [pd.NA]


@pytest.mark.parametrize(
    ("design", "truth"),
    [
        ("grid 3x3x2, 2 seeds", "peak"),
        ("random 24, 2 seeds", "product of 16"),
        ("optuna 24, 2 seeds", "beside a peak of 16"),
        ("optuna 6, 2 seeds", "slope of 16"),
    ],
)
def test_simulated_sweeps_find_the_truth(design, truth):
    found = counts(DESIGNS[design], TRUTHS[truth], range(25))
    assert found["idle credited"] <= 2
    assert found["a found"] >= 20
