import itertools
import math
import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rllib_rec.config.loading import load_config
from rllib_rec.sweep.grid import sample_grid
from rllib_rec.sweep.plan import complete_plan, drawn_settings, plan_setting
from tests.support import recorded_run

GRID = {"search.noise.sigma": [0.1, 0.2, 0.3, 0.4], "search.noise.theta": [0.1, 0.5, 1]}


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.floats(0, 1), st.integers(0, 99))
def test_a_grid_sample_is_distinct_and_balanced(sizes, fraction, seed):
    count = max(round(fraction * math.prod(sizes)), 1)
    points = list(sample_grid([range(size) for size in sizes], count, np.random.default_rng(seed)))
    assert len(points) == len(set(points)) == count
    for size, column in zip(sizes, zip(*points, strict=True), strict=True):
        assert {column.count(value) for value in range(size)} <= {count // size, math.ceil(count / size)}


def test_a_thousand_trials_of_a_million_cover_every_value_independently():
    values = (np.arange(1, 101) / 100).tolist()
    search = {f"search.{key}": values for key in ("noise.sigma", "noise.theta", "ddpg.tau")} | {"sweep.trials": 1000}
    config = load_config(None, search)
    drawn = list(drawn_settings(config))
    assert drawn == list(drawn_settings(config)) != list(drawn_settings(config.model_copy(update={"seed": 1})))
    columns = np.array([list(values.values()) for values in drawn]).T
    for first, second in itertools.combinations(columns.tolist(), 2):
        assert set(Counter(first).values()) == set(Counter(second).values()) == {10}
        # 1,000 independent draws of 10,000 pairs are 952 distinct ones on average; a diagonal has 100.
        assert len(set(zip(first, second, strict=True))) > 900


def test_a_whole_grid_keeps_its_order():
    drawn = drawn_settings(load_config(None, GRID | {"sweep.trials": 12}))
    assert [tuple(values.values()) for values in drawn] == list(itertools.product(*GRID.values()))


@pytest.mark.parametrize(
    ("source", "search", "expected_count"),
    [
        ("default", {}, 2),
        (None, GRID | {"sweep.trials": 11}, 11),
        (None, {"search.ddpg.n_step": {"low": 1, "high": 9, "log": True}}, 9),
        (None, {"search.signals.decays": [[0.1], [0.1, 0.2]], "search.seed": [1, 2]}, 2),
    ],
)
def test_random_search_repeats_no_setting(source, search, expected_count):
    drawn = [str(values) for values in drawn_settings(load_config(source, search | {"sweep.searcher": "random"}))]
    assert len(drawn) == len(set(drawn)) == expected_count


def test_a_deleted_trial_of_a_sample_is_planned_again_as_it_was(tmp_path):
    run = recorded_run(tmp_path, GRID | {"sweep.trials": 5}, [])
    expected = [trial.planned for trial in run.trials()]
    for name in ("t0001", "t0003"):
        shutil.rmtree(tmp_path / "trials" / name)
    complete_plan(run)
    assert [trial.planned for trial in run.trials()] == expected


def test_a_stored_plan_is_kept_with_its_duplicates_and_completed_without_any(tmp_path):
    run = recorded_run(tmp_path, GRID | {"sweep.trials": 11}, [])
    shutil.rmtree(tmp_path / "trials")
    stored = [{"noise.sigma": 0.1, "noise.theta": theta, "seed": 0} for theta in (0.1, 0.1, 0.5)]
    for setting, values in enumerate(stored):
        plan_setting(run, setting, values, set())
    complete_plan(run)
    planned = [trial.planned for trial in run.trials()]
    assert (planned[:3], len(planned), len(set(map(str, planned)))) == (stored, 11, 10)
