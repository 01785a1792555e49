from pathlib import Path

import pytest

from rllib_rec.cli.reference import reference
from rllib_rec.config.loading import load_config, parse_changes, presets, with_values
from rllib_rec.config.sweep import Range
from rllib_rec.errors import UserError


def test_every_promised_preset_loads():
    assert {"quickstart", "drr_ou", "ml1m", "next_item", "new_users", "fatigue", "pbt"} <= presets().keys()
    for name in presets():
        assert load_config(name).search


def test_nested_dotted_and_command_line_spellings_agree(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_bytes(
        "\ufeffddpg:\r\n  tau: 1e-3\r\nnoise.sigma: 0.4\r\n"
        "env:\r\nsearch:\r\n  noise:\r\n    theta: [0.1, 1]\r\n".encode()
    )
    typed = parse_changes(["ddpg.tau=0.001", "noise.sigma=0.4", "search.noise.theta=[0.1, 1]"])
    assert load_config(path) == load_config(None, typed)
    assert load_config(path).search == {"noise.theta": [0.1, 1.0]}


def test_ids_and_separators_stay_text(tmp_path):
    (tmp_path / "c.yaml").write_text("evaluation: {tracked_user: 007}")
    config = load_config(tmp_path / "c.yaml", parse_changes(["data.separator=::", "env.patience=null"]))
    assert (config.evaluation.tracked_user, config.data.separator, config.env.patience) == ("007", "::", None)


def test_setting_a_searched_key_fixes_it():
    config = load_config("quickstart", {"noise.sigma": 0.9})
    assert config.noise.sigma == 0.9
    assert set(config.search) == {"noise.theta", "ddpg.tau"}


def test_null_removes_a_key_from_the_search():
    assert set(load_config("quickstart", parse_changes(["search.ddpg.tau=null"])).search) == {
        "noise.sigma",
        "noise.theta",
    }


def test_an_integer_may_have_an_exponent():
    config = load_config(None, parse_changes(["replay.capacity=1e5", "search.ranking.updates=[1E2, 2.5e3]"]))
    assert (config.replay.capacity, config.search) == (100_000, {"ranking.updates": [100, 2500]})


def test_a_search_can_be_replaced_and_a_trial_has_none():
    config = load_config(
        "quickstart", parse_changes(["search={ddpg.lr: {low: 0.001, high: 0.1}}", "sweep.searcher=random"])
    )
    assert config.search == {"ddpg.lr": Range(low=0.001, high=0.1)}
    trial = with_values(config, {"ddpg.lr": 0.05})
    assert (trial.ddpg.lr, trial.search) == (0.05, {})


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["noise.sgima=1"], "Did you mean noise.sigma"),
        (["sigma=1"], "Did you mean noise.sigma"),
        (["noise=1"], "Unknown setting noise"),
        (["noise.sigma"], "KEY=VALUE"),
        (["noise.sigma=-1"], "noise.sigma cannot be '-1'"),
        (["noise.sigma=nan"], "finite"),
        (["split.by=week"], "'random', 'last'"),
        (["search.ddpg.tau=[0.1, 7]"], "ddpg.tau cannot be '7'"),
        (["search.ddpg.tau=0.1"], "give a list"),
        (["search.ddpg.tau=[]"], "empty"),
        (["search.ddpg.taau=[0.1]"], "Did you mean ddpg.tau"),
        (["search.ddpg.tau={low: 0.1, high: 0.2}"], "needs a list"),
        (["search.ddpg.tau={low: 0.3, high: 0.2}", "sweep.searcher=random"], "low < high"),
        (["search.model.dim=[8]", "sweep.scheduler=pbt"], "PBT cannot change model.dim"),
        (["search.data.source=[a, b]"], "shared by all trials"),
        (["resources.device=cuda"], "resources.gpus"),
        (["seed=1", "seed=2"], "seed is given twice"),
        (["noise={sigma: 1}", "noise.sigma=2"], "noise.sigma is given twice"),
        (["replay.capacity=1.5e0"], "replay.capacity cannot be '1.5e0'"),
        (["replay.capacity=1e999"], "replay.capacity cannot be"),
        (["search.noise.sigma="], "search.noise.sigma has no values"),
        (["search.critic.twin={low: 0, high: 1}", "sweep.searcher=optuna"], "only a numeric setting"),
        (["search.model.encoder={low: 0, high: 1}", "sweep.searcher=random"], "only a numeric setting"),
    ],
)
def test_mistakes_are_named(assignments, message):
    with pytest.raises(UserError, match=message):
        load_config(None, parse_changes(assignments))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "twice"),
        ("noise: {", "not valid YAML"),
        ("1,2,3\n4,5,6", "--data"),
        ("nosie:", "Unknown"),
        ("search:\n  noise: {theta: [0.1, 0.2]}\n  noise.theta: [1]", "search.noise.theta is given twice"),
        ("search:\n  noise.sigma:", "search.noise.sigma has no values"),
        ("search:\n  noise.sgima:", "Did you mean noise.sigma"),
    ],
)
def test_bad_files_are_named(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_config(tmp_path / "c.yaml")


def test_the_reference_page_is_current():
    assert (Path(__file__).parents[1] / "docs/settings.md").read_text() == reference()
