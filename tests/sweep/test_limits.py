import pytest

from rllib_rec.config.loading import load_config
from rllib_rec.errors import UserError
from rllib_rec.sweep import cluster, memory
from rllib_rec.sweep.plan import possible_configs
from tests.support import TINY, tiny


def needed(changes):
    return sum(memory.process_bytes(load_config(TINY, changes), {"": tiny()[1]}))


@pytest.mark.parametrize(
    "key", ["ranking.histories", "ranking.episodes", "ddpg.batch_size", "env.users", "replay.capacity"]
)
def test_the_estimate_counts_each_size_whether_set_or_searched(key):
    assert needed({key: 65_536}) > needed({}) + 1e8
    ranged = {"sweep.searcher": "optuna", f"search.{key}": {"low": 1, "high": 65_536}}
    assert needed({key: 65_536}) == needed({f"search.{key}": [65_536, 1]}) == needed(ranged)


def test_a_containers_limit_counts(monkeypatch):
    monkeypatch.setattr("ray._private.utils.get_system_memory", lambda: 5e8)
    monkeypatch.setattr("ray._private.utils.get_used_memory", lambda: 1e8)
    config, dataset = tiny()
    with pytest.raises(UserError, match=r"has 0\.4 GB"):
        memory.trials_that_fit(config, {"": dataset})


def test_each_process_reserves_its_memory_on_a_cluster():
    config, dataset = tiny({"resources.runners": 2})
    bundles = cluster.bundles(config, {"": dataset}, reserve_memory=True)
    assert [bundle["memory"] > memory.PROCESS for bundle in bundles] == [True] * 3


def test_a_large_grid_says_so_before_any_work(capsys):
    sizes = {"search.noise.sigma": list(range(97)), "sweep.seeds": 1000}
    next(possible_configs(load_config(TINY, sizes)))
    assert "Checking 97,000 trials" in capsys.readouterr().err
