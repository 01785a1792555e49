import pytest
import ray

import rllib_rec
from tests.support import recorded_run


@pytest.fixture
def grid(tmp_path):
    changes = {"search.noise.sigma": [0.1, 0.2, 0.3, 0.4], "train.iterations": 3}
    run = recorded_run(tmp_path / "run", changes, [[0.2, 0.9, 0.3], [0.4, 0.5, 0.6], [0.1]])
    run.trial("t0002").end("failed", "Diverged")
    return rllib_rec.result_grid(tmp_path / "run")


def test_tune_picks_the_best_result_by_the_objective(grid):
    assert isinstance(grid, ray.tune.ResultGrid)
    assert grid.get_best_result().config == {"noise.sigma": 0.2, "seed": 0}
    best = grid.get_best_result(scope="all")
    assert (best.metrics["trial_id"], list(best.metrics_dataframe["hr_at_10"])) == ("t0000", [0.2, 0.9, 0.3])
    assert best.get_best_checkpoint("hr_at_10", "max").path == f"{best.path}/checkpoint_000002"
    assert best.checkpoint.path == f"{best.path}/checkpoint_000003"


def test_tune_sees_every_trial_with_its_fate(grid):
    assert (len(grid), grid.num_terminated, [str(error) for error in grid.errors]) == (4, 2, ["Diverged"])
    table = grid.get_dataframe("hr_at_10", "max")
    assert dict(zip(table["config/noise.sigma"], table["hr_at_10"], strict=True)) == {0.1: 0.9, 0.2: 0.6, 0.3: 0.1}
    assert grid[3].config == {"noise.sigma": 0.4, "seed": 0}
