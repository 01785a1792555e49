"""Run whatever a run folder still lacks, through Tune.

Tune's own restore is not used: it loses what happened since its last snapshot. Each driver starts a new
Tune experiment of the unfinished trials, which read their state from the run folder.
"""

import logging
import os
import time
import warnings
from unittest.mock import patch

import ray
from ray import tune

from rllib_rec.data.dataset import Dataset
from rllib_rec.errors import UserError
from rllib_rec.rllib.startup import ray_running
from rllib_rec.runs.recovery import examine, tidy
from rllib_rec.runs.run import RANKERS, Run
from rllib_rec.runs.trial import Trial
from rllib_rec.sweep import cluster
from rllib_rec.sweep.callbacks import build_user_callbacks, guard_callback
from rllib_rec.sweep.memory import trials_that_fit
from rllib_rec.sweep.plan import complete_plan, seeds, setting_count, tune_config
from rllib_rec.sweep.progress import ProgressView, StopOnError
from rllib_rec.sweep.schedulers import make_scheduler
from rllib_rec.sweep.trainable import SweepTrial

SCRATCH = "tune-scratch"
RESTARTS = 5
TUNE_SWITCHES = {
    # The run folder has the history and the TensorBoard files already.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # A trial that fails reports no figure.
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    # Or Tune prints a table of its own on standard output.
    "RAY_AIR_NEW_OUTPUT": "0",
    # Tune's snapshots are never read.
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",
}


def drive(run: Run, datasets: dict[str, Dataset], address: str | None) -> None:
    """The caller must hold the run, by `driving`."""
    run.upgrade()
    run.folder.remove(SCRATCH)
    examine(run)
    tidy(run)
    complete_plan(run)
    scheduler = make_scheduler(run)
    trials = run.trials()
    unfinished = [trial for trial in trials if run.status(trial) == "interrupted"]
    remaining = len(unfinished) + max(setting_count(run.config) * len(seeds(run.config)) - len(trials), 0)
    if not remaining:
        run.folder.remove(RANKERS)
        return
    at_once = run.config.sweep.concurrency
    with ray_running(address):
        needs = cluster.require_fit(run, datasets, address)
        if not at_once and not cluster.is_cluster(address):
            fitting = trials_that_fit(run.config, datasets)
            at_once = fitting if fitting < ray.cluster_resources()["CPU"] else None
        try:
            _fit(run, datasets, scheduler, unfinished, remaining, needs, at_once)
        finally:
            run.folder.remove(SCRATCH)
    tidy(run)
    if all(run.status(trial) != "interrupted" for trial in run.trials()):
        run.folder.remove(RANKERS)


def _fit(
    run: Run,
    datasets: dict[str, Dataset],
    scheduler: tune.schedulers.TrialScheduler | None,
    unfinished: list[Trial],
    remaining: int,
    needs: list[cluster.Bundle],
    at_once: int | None,
) -> None:
    sweep = run.config.sweep
    search, space = None, {"trial": tune.grid_search([tune_config(trial)["trial"] for trial in unfinished])}
    if sweep.searcher == "optuna":
        from rllib_rec.sweep.searcher import RememberingOptuna

        search, space = RememberingOptuna(run, unfinished), {}
    view, stopper = ProgressView(run, remaining), StopOnError(run)
    callbacks = [guard_callback(name, callback, stopper) for name, callback in build_user_callbacks(run.config)]
    trainable = tune.with_parameters(SweepTrial, run=run, datasets=datasets)
    started = time.monotonic()
    with patch.dict(os.environ, TUNE_SWITCHES), warnings.catch_warnings(action="ignore"), view.bars:
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        tune.run(
            trainable,
            config=space,
            name=SCRATCH,
            storage_path=run.folder.path,
            storage_filesystem=run.folder.filesystem,
            resources_per_trial=tune.PlacementGroupFactory(needs),
            search_alg=search,
            num_samples=remaining if search else 1,
            scheduler=scheduler,
            max_concurrent_trials=at_once,
            time_budget_s=sweep.max_seconds,
            reuse_actors=True,
            max_failures=RESTARTS,
            checkpoint_config=tune.CheckpointConfig(num_to_keep=4, checkpoint_at_end=False),
            trial_name_creator=lambda trial: trial.config["trial"]["id"],
            trial_dirname_creator=lambda trial: trial.config["trial"]["id"],
            callbacks=[view, *callbacks],
            # A notebook would get a reporter that clears the cell's output, silent or not.
            progress_reporter=tune.CLIReporter(),
            stop=stopper,
            verbose=0,
            raise_on_failed_trial=False,
        )
    if stopper.error:
        raise UserError(f"{stopper.error}. Fix that, then: rllib-rec resume {run.folder}")
    out_of_time = sweep.max_seconds and time.monotonic() - started >= sweep.max_seconds
    if not out_of_time and any(run.status(trial) == "interrupted" for trial in run.trials()):
        raise KeyboardInterrupt  # Tune took the Ctrl-C, to stop its actors in good order.
