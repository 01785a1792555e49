"""Tune and test each baseline in a Ray task of its own."""

from collections.abc import Sequence
from functools import cache

import ray

from rllib_rec.blocks import threads
from rllib_rec.errors import UserError
from rllib_rec.evaluation.baselines import baseline
from rllib_rec.evaluation.baselines.base import Settings
from rllib_rec.evaluation.bench import Bench
from rllib_rec.evaluation.intervals import Result
from rllib_rec.rllib.startup import ray_running
from rllib_rec.sweep import cluster
from rllib_rec.sweep.jobs import is_job_address


def require_joinable(address: str) -> None:
    if is_job_address(address):
        raise UserError("evaluate cannot be submitted as a job: run it on a node, with the head's HOST:6379.")
    cluster.require_listening(address)


def on_cluster(address: str, bench: Bench, names: Sequence[str]) -> dict[str, Result]:
    """`bench` has prepared its rows, so that no node repeats that or needs the files."""
    with ray_running(address):
        cluster.require_resources([{"CPU": 1}], wait=cluster.is_cluster(address))
        shared = ray.put(bench)

        @cache
        def tuning(name: str) -> ray.ObjectRef:
            return _tuned.remote(shared, name, *map(tuning, bench.parts(name)))

        try:
            results = ray.get([_tested.remote(shared, name, tuning(name)) for name in names])
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
    return dict(zip(names, results, strict=True))


@ray.remote(num_cpus=1)
def _tuned(bench: Bench, name: str, *of_parts: dict[str, Settings]) -> dict[str, Settings]:
    """The settings of this baseline and of its parts."""
    for settings in of_parts:
        bench.chosen |= settings
    if not baseline(name).lacks(bench.dataset):
        with threads(1):
            bench.settings(name)
    return bench.chosen


@ray.remote(num_cpus=1)
def _tested(bench: Bench, name: str, chosen: dict[str, Settings]) -> Result:
    bench.chosen |= chosen
    with threads(1):
        return bench.result(name)
