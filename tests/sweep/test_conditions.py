"""A setting has an effect or is rejected."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import yaml

import rllib_rec
from rllib_rec.algorithms.loop import LocalLoop
from rllib_rec.blocks import threads
from rllib_rec.config.loading import FIELDS, load_config, presets, read_layers, value_of, with_values
from rllib_rec.data.dataset import prepare
from rllib_rec.data.sources import load_log, with_data
from rllib_rec.data.split import settled
from rllib_rec.errors import UserError
from rllib_rec.evaluation.protocol import measure
from rllib_rec.runs.run import Run
from rllib_rec.sweep import launch
from rllib_rec.sweep.checks import resolve_unused_settings, validate_search
from rllib_rec.sweep.conditions import CONDITIONS, TrialContext, find_unmet_condition, get_conditions
from tests.support import TINY, ratings_frame, recorded_run

LOG_SIZE = {key: value for key, value in TINY.items() if key.startswith("data.")}
SMALL = {key: value for key, value in TINY.items() if key != "train.plays"} | {"ranking.updates": 4}
SMALL |= {"train.steps_per_iteration": 320, "train.iterations": 1}
BORED = {"env.boredom": True, "sweep.objective": "episode_return"}
SCENARIOS = {
    "ranker alone": {"train.plays": "to_plan", "critic.combiner": "none", "ranking.episodes": 0},
    "supervised by time": {"algorithm": "supervised", "split.by": "time", "model.serve": "online"} | BORED,
    "ddpg": {"noise.sigma": 0, "ddpg.gamma": 0, "signals.learned": False, "split.by": "last"} | BORED,
    "ppo": {"algorithm": "ppo", "ranking.enabled": False, "ppo.gamma": 0, "env.slate": 2} | BORED,
    "dqn": {"algorithm": "dqn", "env.slate": 2, "env.click_model": "position", "data.like_above": "all"} | BORED,
    "drr": {"model.encoder": "drr", "env.candidates": "sample", "ddpg.policy_gradient": False},
}
# A number that is not listed here is halved, and a boolean is negated.
OTHER_VALUES = {
    "algorithm": "ppo",
    "data.separator": ";",
    "data.sheets": ["orders"],
    "data.outliers": "drop",
    "data.encoding": "latin-1",
    "data.date_format": "%d/%m/%Y",
    **{key: "column" for key in FIELDS if key.startswith("data.columns.")},
    "env.click_model": "dbn",
    "env.features": ["numpy:ones_like"],
    "model.recent": 3,
    "model.half_lives": [0.3],
    "model.reliance": 0.1,
    "model.serve": "online",
    "signals.decays": [0.5],
    "critic.combiner": "mlp",
    "noise.sigma": 0.9,
    "ddpg.gamma": 0.5,
    "ddpg.policy_delay": 3,
    "ddpg.target_noise": 0.5,
    "replay.alpha": 0.7,
    "replay.beta_steps": 5,
    "ranking.weight_decay": 3,
    "ranking.focus": 2,
    "train.plays": "to_plan",
    "train.grad_clip": 1e-3,
    "sweep.searcher": "random",
    "sweep.trials": 3,
    "resources.runners": 2,
}


@cache
def load_tiny_log():
    return load_log(load_config(LOG_SIZE).data)


def resolve(source, settings=None, log=None):
    base, changes = read_layers(source, settings)
    config = load_config(base, changes)
    validate_search(config, changes)
    log = log or load_tiny_log()
    return resolve_unused_settings(settled(config, log), log, base, changes)


def change_value(config, key):
    value = value_of(config, key)
    if key in OTHER_VALUES:
        return OTHER_VALUES[key]
    return not value if isinstance(value, bool) else type(value)(value / 2)


@threads(1)
def train_and_measure(config, log):
    """Each validation user's metrics under the served policy."""
    dataset = prepare(log, config)
    loop = LocalLoop(config, dataset)
    loop.iterate()
    agent = loop.trainer.served
    # A short training seldom makes the actor lead, so one that was trained for a return is served regardless.
    agent.acting.fill_(bool(agent.acting) or bool(loop.steps))
    metrics = measure(agent, dataset.validation, dataset, config, 50)
    return {name: metric.totals for name, metric in metrics.items()}


def test_the_table_covers_every_key_and_names_no_other():
    for key in FIELDS:
        assert isinstance(get_conditions(key), tuple)
    for name in CONDITIONS:
        assert any(f"{key}.".startswith(f"{name}.") for key in FIELDS), name


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_changing_every_key_that_the_table_calls_unused_changes_no_metric(scenario):
    log = load_log(load_config(SMALL, SCENARIOS[scenario]).data)
    config = settled(load_config(SMALL, SCENARIOS[scenario]), log)
    trial = TrialContext(config, config, log)
    unused = {key: change_value(config, key) for key in FIELDS if find_unmet_condition(key, trial)}
    assert len(unused) > 30
    changed = with_values(config, unused)
    np.testing.assert_equal(train_and_measure(changed, load_log(changed.data)), train_and_measure(config, log))


@pytest.mark.parametrize("name", presets())
def test_a_preset_uses_all_its_keys(name, caplog):
    resolve(name)
    assert not caplog.records


@pytest.mark.parametrize("page", ["guide.md", "sweeps.md"])
def test_a_documented_search_is_accepted(page):
    text = re.search(r"```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs" / page).read_text(), re.DOTALL)[1]
    assert list(resolve(yaml.safe_load(text)).search) == ["noise.sigma", "ddpg.gamma"]


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("default", {"noise.sigma": FIELDS["noise.sigma"].default}, "noise.sigma .* quickstart and drr_ou"),
        ("default", {"noise.sigma": 0.081}, "noise.sigma .* user model .* sweep.objective=episode_return"),
        ("default", {"search.ddpg.tau": [0.1, 0.2]}, "ddpg.tau .* an actor that can be served"),
        ("default", {"algorithm": "ppo"}, "algorithm .* an actor that can be served"),
        ({"search": {"noise.theta": [0.1, 1]}}, {}, "noise.theta .* an actor that can be served"),
        ({"noise": {"sigma": 0.2}} | BORED, {"algorithm": "ppo"}, "noise.sigma .* algorithm=ddpg"),
        ("quickstart", {"ppo.lr": 0.1, "replay.beta": 1}, "ppo.lr .* algorithm=ppo.* replay.beta .* replay.alpha"),
        ("quickstart", {"search.algorithm": ["ppo", "dqn"], "ddpg.lr": 0.1}, "ddpg.lr .* algorithm=ddpg"),
        ("quickstart", {"search.algorithm": ["ppo", "dqn"], "sweep.searcher": "optuna", "ddpg.lr": 0.1}, "ddpg.lr"),
        ("quickstart", {"ranking.horizon": 0.2}, "ranking.horizon .* split.by=time"),
        ("quickstart", {"sweep.interval": 3}, "sweep.interval .* sweep.scheduler=asha or pbt"),
        ("default", {"data.source": "log.Parquet", "data.separator": ";"}, "data.separator .* delimited text"),
        ("default", {"data.source": "log.csv", "data.sheets": "orders"}, "data.sheets .* workbook"),
        ("default", {"data.source": "log.csv", "data.synthetic.seed": 1}, "data.synthetic.seed .* data.source"),
        ("drr_ou", {"ranking.lr": 0.1}, "ranking.lr .* other than drr"),
        ("quickstart", {"noise.sigma": 0.1, "search.noise.sigma": [0, 1]}, "both set and searched"),
        ("default", {"search.data.like_above": [1, 4]}, "data.like_above .* easiest test"),
        ("default", {"search.split.by": ["random", "last"]}, "split.by .* easiest test"),
        ("default", {"search.evaluation.max_users": [10, 100]}, "evaluation.max_users .* easiest test"),
        ("quickstart", {"search.env.steps": [10, 40]}, "env.steps .* easiest test"),
        ("quickstart", {"search.env.boredom": [True, False]}, "env.boredom .* easiest test"),
    ],
)
def test_a_setting_is_rejected_with_its_condition(source, settings, message):
    with pytest.raises(UserError, match=message):
        resolve(source, settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"noise.sigma": 0.2, "env.fatigue": True},
        {"noise.sigma": 0.2, "sweep.objective": "episode_return"},
        {"noise.sigma": 0.2, "train.plays": "always"},
        {"noise.sigma": 0.2, "search.env.boredom": [False, True]},
        {"algorithm": "supervised", "train.grad_clip": None},
        {"data.source": "log.xlsx", "data.sheets": "orders"},
        {"data.source": "log.csv.gz", "data.separator": ";"},
        {"search.algorithm": ["ddpg", "ppo"], "ppo.lr": 0.1, "ddpg.lr": 0.1} | BORED,
        {"search.replay.alpha": {"low": 0, "high": 1}, "sweep.searcher": "optuna", "replay.beta": 1} | BORED,
        {"search.env.new_user_share": [0, 1]} | BORED,
    ],
)
def test_a_setting_that_one_trial_uses_is_accepted(settings):
    assert resolve("default", settings) == settled(load_config("default", settings), load_tiny_log())


@pytest.mark.parametrize("source", ["quickstart", presets()["quickstart"]])
def test_a_presets_unused_keys_are_dropped_with_a_notice(source, caplog):
    assert resolve(source, {"algorithm": "ppo"}).search == {}
    assert "noise.sigma, noise.theta, ddpg.tau" in caplog.text
    assert list(resolve(source, {"noise.sigma": 0}).search) == ["ddpg.tau"]


def test_a_value_column_needs_a_policy_that_seeks_the_return(caplog):
    frame = ratings_frame().assign(value=2.5)
    config = with_data(load_config("default"), frame)[0]
    log = load_log(config.data, frame)
    with pytest.raises(UserError, match=r"data\.columns\.value .* sweep\.objective=episode_return"):
        resolve(config, {"data.columns.value": "value"}, log)
    resolve(config, {"data.columns.value": "value", "sweep.objective": "episode_return"}, log)
    assert not caplog.records
    resolve(config, {}, log)
    assert "value column counts only" in caplog.text


@pytest.mark.parametrize(
    "settings", [{"noise.sigma": 0.3}, {"sweep": {"seeds": 3}}, {"search.ranking.lr": [0.1, 0.2]}], ids=str
)
def test_train_rejects_an_unused_setting_before_it_writes(tmp_path, settings):
    with pytest.raises(UserError, match="effect"):
        rllib_rec.train(out=tmp_path / "run", settings=LOG_SIZE | settings)
    assert not list(tmp_path.iterdir())


def test_a_stored_run_resumes_with_settings_that_a_new_run_cannot_have(tmp_path, monkeypatch):
    run = recorded_run(tmp_path, {"algorithm": "supervised", "search.split.seed": [0, 1]}, [])
    stored_search = run.config.search | {"critic.twin": {"low": 0, "high": 1}}
    run.reconfigure(type(run.config).model_validate(run.config.model_dump() | {"search": stored_search}))
    assert launch._with_total(Run(tmp_path), 5).search == run.config.search
    run.reconfigure(run.config.model_copy(update={"search": {"split.seed": [0, 1]}}))
    driven = []
    monkeypatch.setattr(launch, "drive", lambda run, datasets, address: driven.append(len(datasets)))
    rllib_rec.resume(tmp_path)
    assert driven == [2]
