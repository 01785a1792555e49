import io
import json
import socket
import time

import pandas as pd
import pyarrow as pa
import pytest

import rllib_rec
from rllib_rec.errors import UserError
from rllib_rec.runs.liveness import driving
from rllib_rec.runs.output import save_tables, write_tables
from tests.support import recorded_run

SEARCH = {"search.noise.sigma": [0, 0.2, 0.4], "sweep.seeds": 2}


@pytest.fixture
def run(tmp_path):
    """Sigma 0 has the luckiest seed and 0.2 the best mean; 0.4 has one failed seed and one unfinished."""
    made = recorded_run(tmp_path / "run", SEARCH, [[0.9, 0.5], [0.1, 0.1], [0.5, 0.6], [0.7, 0.8], [0.95], [0.85]])
    made.trial("t0004").end("failed", "Diverged")
    return made


def test_the_winner_is_the_best_setting_not_the_luckiest_seed(run):
    table = rllib_rec.trials(run.folder)
    assert table["trial_id"].tolist() == ["t0004", "t0000", "t0005", "t0003", "t0002", "t0001"]
    assert table[table["winner"]]["trial_id"].tolist() == ["t0003"]
    assert table.loc[0, ["status", "reason"]].tolist() == ["failed", "Diverged"]
    assert table.loc[1, ["hr_at_10", "best_iteration", "iteration"]].tolist() == [0.9, 1, 2]


def test_filter_group_sort_and_top(run):
    table = rllib_rec.trials(run.folder, where="sigma < 0.3", group_by="noise.sigma")
    assert table[["sigma", "trials", "hr_at_10"]].to_numpy().tolist() == [[0.2, 2, pytest.approx(0.7)], [0, 2, 0.5]]
    assert table["hr_at_10_std"][0] == pytest.approx(0.02**0.5)
    assert rllib_rec.trials(run.folder, sort="HR_at_10 asc", top=1)["trial_id"].tolist() == ["t0001"]


def test_sql_reads_trials_and_history(run):
    query = """select avg(h.hr_at_10) as mean from history h join trials using (trial_id)
        where status = 'finished' and h.iteration = 2"""
    assert rllib_rec.trials(run.folder, sql=query)["mean"][0] == pytest.approx(0.5)


def test_several_runs_show_what_differs(run, tmp_path):
    other = recorded_run(tmp_path / "other", {"ddpg.gamma": 0}, [[0.3, 0.3]])
    table = rllib_rec.trials(run.folder, other.folder, group_by="run,gamma", sort="gamma")
    assert table[["gamma", "trials"]].to_numpy().tolist() == [[0, 1], [run.config.ddpg.gamma, 6]]


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"where": "sgima > 1"}, "Columns of trials"),
        ({"sort": "x"}, "no column x"),
        ({"sql": "select * from 'x.csv'"}, "failed"),
    ],
)
def test_bad_questions_are_explained(run, question, message):
    with pytest.raises(UserError, match=message):
        rllib_rec.trials(run.folder, **question)


def test_status_follows_the_driver(run):
    def status():
        return rllib_rec.trials(run.folder, where="trial_id = 't0005'")["status"][0]

    with driving(run.folder):
        assert status() == "running"
        here = run.folder.read_json("driver.json")
    assert status() == "interrupted"
    elsewhere = {"host": f"not-{socket.gethostname()}"}
    for change, expected in [
        ({"started": 0}, "interrupted"),
        (elsewhere, "running"),
        (elsewhere | {"beat": time.time() - 31}, "interrupted"),
    ]:
        run.folder.write_json("driver.json", here | change)
        assert status() == expected


def test_a_newer_format_is_refused(run):
    run.folder.write_json("run.json", run.record | {"format_version": 99})
    with pytest.raises(UserError, match="upgrade"):
        rllib_rec.trials(run.folder)


def test_formulas_stay_text_in_csv_and_unchanged_elsewhere(tmp_path):
    texts = ["=1+1", "@x", "-2+3", "-5", "007", 'Amélie, "1"', None]
    table, file = pa.table({"item": texts, "score": [-1.0] * 7}), io.BytesIO()
    write_tables([table], file, "csv")
    read = pd.read_csv(io.BytesIO(file.getvalue()), dtype={"item": str})
    assert read["item"][:6].tolist() == ["'=1+1", "'@x", "'-2+3", *texts[3:6]]
    for kind in ("json", "parquet"):
        save_tables([table, table], tmp_path / f"t.{kind}")
    assert [row["item"] for row in json.loads((tmp_path / "t.json").read_text())] == texts * 2
    assert pd.read_parquet(tmp_path / "t.parquet")["item"][7] == "=1+1"
    with pytest.raises(UserError, match="already exists"):
        save_tables([table], tmp_path / "t.json")


def test_groups_average_finished_trials_only(tmp_path):
    run = recorded_run(tmp_path, SEARCH, [[0.5, 0.6], [0.1], [0.7, 0.8], [0.9], [0.3], [0.3]])
    run.trial("t0001").end("stopped", "Weak")
    run.trial("t0003").end("failed", "Diverged")
    table = rllib_rec.trials(run.folder, group_by="sigma")
    assert table[["trials", "finished", "stopped", "failed"]].to_numpy().tolist() == [
        [2, 1, 0, 1],
        [2, 1, 1, 0],
        [2, 0, 0, 0],
    ]
    assert table["hr_at_10"].fillna(-1).tolist() == [0.8, 0.6, -1]


def tied(folder, scores, seeds=2):
    run = recorded_run(folder, SEARCH | {"sweep.seeds": seeds, "train.iterations": 1}, [[score] for score in scores])
    return rllib_rec.trials(run.folder, sort="trial_id")["tied"][::seeds].tolist()


def test_settings_within_seed_noise_of_the_winner_are_tied(tmp_path):
    # The residuals are ±0.002, ∓0.002 and 0: a deviation of 0.00283 on 2 degrees, and a margin of 4.303 times that.
    assert tied(tmp_path / "in", [0.762, 0.758, 0.757, 0.761, 0.7479, 0.7479]) == [True, True, True]
    assert tied(tmp_path / "out", [0.762, 0.758, 0.757, 0.761, 0.7477, 0.7477]) == [True, True, False]


def test_ties_are_paired_by_seed_and_need_two(tmp_path):
    assert tied(tmp_path / "paired", [0.52, 0.72, 0.501, 0.7, 0.5, 0.701]) == [True, False, False]
    assert tied(tmp_path / "one", [0.9, 0.5, 0.1], seeds=1) == [True, pd.NA, pd.NA]


def test_further_cutoffs_are_columns_that_sort_highest_first(tmp_path):
    run = recorded_run(tmp_path, {"search.noise.sigma": [0, 1], "train.iterations": 1}, [])
    for trial, recall in zip(run.trials(), [0.2, 0.3], strict=True):
        trial.commit(
            {"iteration": 1, "hr_at_10": 1 - recall, "recall_at_50": recall, "values": trial.planned}, "hr_at_10"
        )
    for group_by in ((), "sigma"):
        assert rllib_rec.trials(run.folder, sort="recall_at_50", group_by=group_by)["recall_at_50"].tolist() == [
            0.3,
            0.2,
        ]
