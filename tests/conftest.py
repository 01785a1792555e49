import gc
import os

import pytest
from hypothesis import settings

import rllib_rec
from tests.support import TINY

# Set before torch is imported. OpenMP's threads would otherwise spin on the cores that another xdist worker needs.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# Ray lowers its workers' priority, so another xdist worker would starve them.
os.environ.setdefault("RAY_worker_niceness", "0")
gc.set_threshold(200_000)  # As the command does.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["RLLIB_REC_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(scope="session")
def embedded_ray():
    from rllib_rec.rllib.startup import ray_running

    with ray_running():
        yield


@pytest.fixture(scope="session")
def swept(embedded_ray, tmp_path_factory):
    """A finished sweep of two settings and two seeds. Tests that change it work on a copy."""
    out = tmp_path_factory.mktemp("runs") / "swept"
    changes = {"search.noise.sigma": [0, 0.3], "sweep.seeds": 2, "train.iterations": 3, "env.fatigue": True}
    rllib_rec.run_sweep(TINY, out=out, settings=changes)
    return out
