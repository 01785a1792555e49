"""What each released format stored must keep opening. The fixtures in tests/stored are never regenerated.

The release that wrote a fixture also wrote its `scores.json` and, from format 2 on, its `expected.json`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ray.rllib.algorithms.algorithm import Algorithm

import rllib_rec
from rllib_rec.data.feedback import Feedback
from tests.support import histories

STORED = Path(__file__).with_name("stored")
FIXTURE_NAMES = sorted(path.name for path in STORED.iterdir())
FORMAT_2_NAMES = [name for name in FIXTURE_NAMES if name.startswith("format_2")]


def read_json(name, file_name):
    return json.loads((STORED / name / file_name).read_text())


def make_newer_log(run):
    """The run's rows again, later and by new users."""
    rows = pd.read_parquet(run / "log/rows.parquet")
    rows["user"] = "new " + rows["user"].astype(str)
    rows["item"] = pd.read_parquet(run / "log/items.parquet")["item"].to_numpy()[rows["item"]]
    if "time" in rows:
        rows["time"] += np.ptp(rows["time"]) + 1
    return rows


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_stored_models_score_as_they_did(name):
    expected = read_json(name, "scores.json")
    models = [(trial, rllib_rec.load(STORED / name / "run", trial)) for trial in expected]
    for trial, model in [*models, ("t0000", rllib_rec.load(STORED / name / "model"))]:
        assert model.score(1, [1, 2, 3], [(4, True), (5, False)]) == pytest.approx(expected[trial], rel=1e-3)


@pytest.mark.parametrize("name", FORMAT_2_NAMES)
def test_stored_models_keep_their_lists_and_test_metrics(name, tmp_path):
    expected, run = read_json(name, "expected.json"), shutil.copytree(STORED / name / "run", tmp_path / "run")
    for model in (rllib_rec.load(run), rllib_rec.load(STORED / name / "model")):
        assert {user: model.recommend(user, k=5)["item"].tolist() for user in expected["top_5"]} == expected["top_5"]
        assert name.endswith("classic") or model.explain(1).attrs["sentence"]
    policy_row = rllib_rec.evaluate(run, only="popularity").set_index("model").loc["policy"]
    assert policy_row[list(expected["test_metrics"])].to_dict() == pytest.approx(expected["test_metrics"])


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_a_stored_run_is_listed_tested_and_resumed(name, embedded_ray, tmp_path):
    run = shutil.copytree(STORED / name / "run", tmp_path / "run")
    before = rllib_rec.history(run)
    assert name in FORMAT_2_NAMES or rllib_rec.evaluate(run)["episode_return"].notna().all()
    resumed = rllib_rec.resume(run, iterations=2)
    assert resumed["status"].tolist() == ["finished"] * len(before)
    record, stored_record = json.loads((run / "run.json").read_text()), read_json(name, "run/run.json")
    assert record["format_version"] == 3
    assert record[f"format_{stored_record['format_version']}"]["config"] == stored_record["config"]
    history = rllib_rec.history(run)
    assert history.query("iteration == 1")["time"].tolist() == before["time"].tolist()
    # It is unset in the one run that plays no episodes.
    step_count = stored_record["config"]["train"]["steps_per_iteration"] or 0
    assert history.query("iteration == 2")["env_steps"].tolist() == [2 * step_count] * len(before)


@pytest.mark.parametrize("path", ["time/model", "repeats/run", "actor/model", "learned/run"])
def test_training_starts_from_a_stored_model(path, embedded_ray, tmp_path):
    source = shutil.copytree(STORED / f"format_2_{path}", tmp_path / "source")
    newer_log = make_newer_log((STORED / f"format_2_{path}").with_name("run"))
    # The fixtures' items file no longer exists.
    trials = rllib_rec.train(out=tmp_path / "run", data=newer_log, settings={"data.items": None}, start_from=source)
    assert trials["status"].tolist() == ["finished"]
    previous, updated = rllib_rec.load(source), rllib_rec.load(tmp_path / "run")
    assert set(updated.users.to_pylist()) == {*previous.users.to_pylist(), *newer_log["user"]}
    assert updated.histories.repeats == previous.histories.repeats == path.startswith("repeats")


def test_an_rllib_checkpoint_of_format_2_scores_as_it_did_and_resumes(embedded_ray):
    restored = Algorithm.from_checkpoint(str(STORED.with_name("stored_by_rllib") / "format_2"))
    try:
        scores = restored.served_agent().scores(histories([3, 4], misses=[4]), Feedback.before_any(np.zeros(1, int)))
        assert scores[0, :3].tolist() == pytest.approx([0.868017, 1.610209, 4.516278], rel=1e-4)
        result = restored.train()
        assert (result["training_iteration"], result["num_env_steps_sampled_lifetime"]) == (2, 320)
        assert restored.config.settings.ddpg.tau == 0.25
    finally:
        restored.stop()
