import json
import subprocess
import sys

import pandas as pd
import pytest

from rllib_rec.cli.main import main
from tests.support import TINY, as_options, recorded_run

CONTRACT = {
    "inspect": "rows users items likes",
    "trials": "trial_id status sigma theta tau seed iteration env_steps updates seconds "
    "hr_at_10 dcg_at_10 episode_return",
    "evaluate": "model hr_at_10 dcg_at_10 full_hr_at_10 full_ndcg_at_10 episode_return",
    "recommend": "item score title",
    "explain": "feature difference contribution minimal value_gap agrees item versus part score score_gap",
}


@pytest.fixture
def call(monkeypatch, capfd):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["rllib-rec", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        sys.stdout.flush()
        return ending.value.code, *capfd.readouterr()

    return run


@pytest.mark.parametrize("name", CONTRACT)
def test_each_table_has_its_columns_in_every_format(call, swept, name):
    target, columns = "synthetic" if name == "inspect" else swept, set(CONTRACT[name].split())
    assert columns <= json.loads(call(name, target, "--format", "json")[1])[0].keys()
    assert columns <= set(call(name, target, "--format", "csv")[1].splitlines()[0].replace('"', "").split(","))
    code, printed, _ = call(name, target)
    assert (code, CONTRACT[name].split()[0] in printed) == (0, True)


def test_filters_and_unknown_ids(call, swept):
    filters = ["--only", "1,2, 3,x", "--only", "4", "--exclude", "2", "--where", "item != '3'"]
    code, printed, error = call("recommend", swept, "--user", "nobody", *filters, "--format", "json")
    assert (code, {row["item"] for row in json.loads(printed)}) == (0, {"1", "4"})
    assert all(words in error for words in ("no user 'nobody'", "passed over: x"))
    assert {row["item"] for row in json.loads(call("recommend", swept, "--all", *filters, "--format", "json")[1])} == {
        "1",
        "4",
    }
    assert len(json.loads(call("similar", swept, "--item", 1, "-k", 3, "--format", "json")[1])) == 3


def test_all_lists_go_to_a_file(call, swept, tmp_path):
    assert call("recommend", swept, "--all", "-k", 3, "--out", tmp_path / "all.parquet")[0] == 0
    assert pd.read_parquet(tmp_path / "all.parquet")["rank"].tolist() == [1, 2, 3] * 150


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sweep nothing --out {new}", "quickstart"),
        ("train --out {new} --set noise.sgima=1", "Did you mean noise.sigma"),
        ("train --out {new} --data missing.csv", "missing.csv'. Give a file"),
        ("train --out {new} --address nowhere", "HOST:PORT"),
        ("train --out {run}", "already exists"),
        ("trials {new}", "holds no run.json"),
        ("evaluate {run} --trial t9", "no trial t9"),
        ("recommend {run} --feedback 1=5", "ITEM=1"),
        ("recommend {run} --where cost<1", "Cannot filter"),
        ("serve {run} --explore 2", "from 0 to 1"),
        ("serve {new}", "holds no run.json"),
        ("estimate {run} --log synthetic", "no propensities"),
        ("train --out {new} --from {new}", "holds no run.json"),
        ("explain {run} --item nothing", "no item 'nothing'"),
        ("explain {run} --item 1 --versus 1", "two different items"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(call, swept, tmp_path, arguments, message):
    code, printed, error = call(*arguments.format(new=tmp_path / "new", run=swept).split())
    assert (code, printed, error.count("\n")) == (2, "", 1)
    assert message in error
    assert not (tmp_path / "new").exists()


@pytest.fixture
def recorded(tmp_path):
    changes = {"search.data.like_above": ["all", 3], "sweep.seeds": 3, "train.iterations": 1}
    return recorded_run(tmp_path, changes, [[0.5], [0.6], [0.7], [0.51], [0.58], [0.72]]).folder


def test_effects_and_ties_are_printed(call, recorded):
    (row,) = json.loads(call("trials", recorded, "--effects", "--format", "json")[1])
    assert (row["key"], row["matters"]) == ("data.like_above", None)
    assert "cannot tell" in call("trials", recorded, "--effects")[1]
    printed = call("trials", recorded)[1].splitlines()[1:]
    assert sorted(line.split()[-1] for line in printed)[-4:] == ["tied", "tied", "tied", "winner"]
    assert call("trials", recorded, "--format", "csv")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["--sql", 'select [1, 2] as "\x1b[2J", chr(27) as text'], 0),
        (["--sql", "select [seed, 1] as pair from trials", "--sort", "pair"], 2),
        (["--sort", "\x1b[2J"], 2),
        (["--effects", "--group-by", "seed"], 2),
    ],
)
def test_lists_and_escapes_print_safely(call, recorded, arguments, status):
    code, printed, error = call("trials", recorded, *arguments)
    assert code == status
    assert "\x1b" not in printed + error


def test_any_result_of_a_query_is_written(call, recorded, tmp_path):
    sql = "select histogram(seed) as seeds, uuid() as id, '101'::bit as bits, sum(seed) + 21515 as total from trials"
    (row,) = json.loads(call("trials", recorded, "--sql", sql, "--format", "json")[1])
    assert (row["seeds"], len(row["id"])) == ({"0": 2, "1": 2, "2": 2}, 36)
    assert '"{""0"": 2, ""1"": 2, ""2"": 2}"' in call("trials", recorded, "--sql", sql, "--format", "csv")[1]
    assert call("trials", recorded, "--sql", sql, "--out", tmp_path / "result.parquet")[0] == 0
    assert call("trials", recorded, "--sql", sql)[1].split()[-1] == "21521"


@pytest.mark.parametrize("sql", ["-- nothing", " ", ";"])
def test_a_query_without_a_statement_is_rejected(call, recorded, sql):
    code, _, error = call("trials", recorded, "--sql", sql)
    assert (code, "no statement" in error) == (2, True)


def test_evaluate_judges_given_lists_and_names_only_what_ran(call, swept, tmp_path):
    call("recommend", swept, "--all", "--out", tmp_path / "lists.csv")
    code, printed, _ = call("evaluate", swept, "--only", "popularity", "--against", tmp_path / "lists.csv")
    assert (code, "the lists given" in printed, "best baseline" in printed) == (0, True, False)


def test_a_sweep_with_a_failed_trial_says_so_and_fails(call, embedded_ray, tmp_path):
    options = as_options(TINY | {"search.ddpg.lr": "[0.001, 1e6]"})
    (tmp_path / "empty.yaml").touch()
    code, printed, error = call(
        "sweep", tmp_path / "empty.yaml", "--out", tmp_path / "run", "--format", "json", *options
    )
    assert code.startswith("1 of 2 trials failed")
    assert [row["status"] for row in json.loads(printed)] == ["finished", "failed"]
    assert "rllib-rec evaluate" in error


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("cli.main", "ray torch pandas"),
        ("cli.printing", "statsmodels plotly"),
        ("runs.tables", "ray torch statsmodels"),
        ("sweep.launch", "torch"),
    ],
)
def test_quick_commands_import_little(module, unwanted):
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"import sys, rllib_rec.{module}; print(*sys.modules)"], text=True
    )
    assert not set(unwanted.split()) & set(loaded.split())
