"""`train`, `run_sweep` and `resume`. Whatever can be refused is refused before Ray starts."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from rllib_rec.config import Config
from rllib_rec.config.loading import ConfigSource, Preset, load_config, read_layers, with_values
from rllib_rec.data.dataset import Dataset, dataset_key, prepare
from rllib_rec.data.log import Log
from rllib_rec.data.sources import DATAFRAME, load_log, original_log, with_data
from rllib_rec.data.split import settled
from rllib_rec.errors import ClusterRefused, TrialFailed, UserError, printable
from rllib_rec.rllib.startup import ray_running, sigterm_as_interrupt
from rllib_rec.runs.files import write_tree
from rllib_rec.runs.folder import Folder
from rllib_rec.runs.liveness import DRIVER, LOCK, driving, require_idle
from rllib_rec.runs.logs import LOG_FILES, write_log
from rllib_rec.runs.recovery import retry
from rllib_rec.runs.run import Location, Run
from rllib_rec.runs.starts import START_FILE
from rllib_rec.runs.tables import trials
from rllib_rec.sweep import cluster
from rllib_rec.sweep.callbacks import build_user_callbacks
from rllib_rec.sweep.checks import (
    parts_of,
    remove_sweep_settings,
    require_buildable,
    resolve_unused_settings,
    validate_search,
)
from rllib_rec.sweep.driver import drive
from rllib_rec.sweep.jobs import is_job_address, submit
from rllib_rec.sweep.memory import trials_that_fit
from rllib_rec.sweep.plan import possible_configs
from rllib_rec.sweep.streams import tolerate_broken_pipes

type Data = str | Path | pd.DataFrame | None


def train(
    config: ConfigSource = None,
    *,
    out: Location,
    data: Data = None,
    settings: Mapping[str, Any] | None = None,
    address: str | None = None,
    start_from: Location | None = None,
) -> pd.DataFrame:
    """One trial with the config's fixed values. Returns the trial table, or raises `TrialFailed`.

    `start_from` is a run or an exported model to go on from. Its settings are the config, unless one is given.
    """
    config = "default" if config is None and start_from is None else config
    table = _launch(config, out, data, settings, address, start_from, is_sweep=False)
    for reason in table["reason"][table["status"] == "failed"]:
        raise TrialFailed(f"The trial failed. {reason}\nTo try it again: rllib-rec resume {out} --retry-failed")
    if start_from is not None and table["winner"].any():
        from rllib_rec.serving.comparison import compare_with_previous

        run = Run(out)
        table.attrs["comparison"] = compare_with_previous(run, run.winner()).describe()
    return table


def run_sweep(
    config: ConfigSource,
    *,
    out: Location,
    data: Data = None,
    settings: Mapping[str, Any] | None = None,
    address: str | None = None,
) -> pd.DataFrame:
    """Search as the config says, with `settings` changed by dotted key. Returns the trial table.

    `address` is a cluster's `HOST:PORT`, or its `http://` dashboard to submit a job and return.
    """
    return _launch(config, out, data, settings, address)


@sigterm_as_interrupt()
@tolerate_broken_pipes()
def _launch(
    config: ConfigSource,
    out: Location,
    data: Data,
    settings: Mapping[str, Any] | None,
    address: str | None,
    start_from: Location | None = None,
    is_sweep: bool = True,
) -> pd.DataFrame:
    inherits = start_from is not None and not config
    if start_from is not None:
        from rllib_rec.sweep.continuing import Continuation

        earlier = Continuation(start_from)
        config = config or Preset(earlier.settings(data is not None or "data.source" in (settings or {})))
    base, changes = read_layers(config, settings)
    if not is_sweep:
        base, changes = remove_sweep_settings(base, changes)
    checked, frame = with_data(load_config(base, changes), data)
    validate_search(checked, changes)
    folder = Folder.at(out)
    folder.require_unused()
    cluster.require_listening(address)
    if start_from is None:
        log = load_log(checked.data, frame)
    else:
        checked, log = earlier.merge_log(checked, frame)
    checked = resolve_unused_settings(settled(checked, log), log, {} if inherits else base, changes)
    datasets = _prepare(log, checked, address)
    if start_from is not None:
        checked, start = earlier.start(log, datasets[dataset_key(checked)], checked)
    was_there = folder.exists()
    with driving(folder):
        folder.require_unused(DRIVER, LOCK)
        if start_from is not None:
            write_tree(folder, START_FILE, start)
        run = Run.create(folder, checked, log)
    print(printable(log.reading), file=sys.stderr)
    del log
    try:
        if address and is_job_address(address):
            return _submitted(run, address)
        with _holding(folder):
            drive(run, datasets, address)
    except ClusterRefused:
        # Nothing was trained, so the same command may be tried again.
        for name in folder.names():
            folder.remove(name)
        if not was_there:
            folder.parent.remove(Path(folder.path).name)
        raise
    return trials(folder)


@sigterm_as_interrupt()
@tolerate_broken_pipes()
def resume(
    location: Location, *, address: str | None = None, iterations: int | None = None, retry_failed: bool = False
) -> pd.DataFrame:
    """Finish a run. `iterations` is a new total for each trial that did not end early."""
    run = Run(location)
    require_idle(run.folder)
    cluster.require_listening(address)
    if address and is_job_address(address):
        _with_total(run, iterations)
        with _holding(run.folder):
            _prepare(_unchanged_log(run), run.config, address)
        options = ["--retry-failed"] * retry_failed + ["--iterations", str(iterations)] * (iterations is not None)
        return _submitted(run, address, *options)
    with _holding(run.folder), contextlib.ExitStack() as joined:
        run = Run(run.folder)  # As the last driver left it.
        config = _with_total(run, iterations)
        datasets = _prepare(_unchanged_log(run), config, address)
        if iterations is not None or retry_failed:
            # The run is changed only once nothing is left to refuse.
            joined.enter_context(ray_running(address))
            cluster.require_fit(run, datasets, address)
            run.reconfigure(config)
        if retry_failed:
            retry(run)
        drive(run, datasets, address)
    return trials(run.folder)


def _with_total(run: Run, iterations: int | None) -> Config:
    if iterations is None:
        return run.config
    if "train.iterations" in run.config.search:
        raise UserError("This run searches train.iterations, so --iterations cannot set it.")
    if iterations < (trained := max((len(trial.history) for trial in run.trials()), default=1)):
        raise UserError(f"--iterations is the new total, and must be at least the {trained} that have been trained.")
    # The stored search is kept as it is, even if a new run could not have it.
    return with_values(run.config, {"train.iterations": iterations}).model_copy(update={"search": run.config.search})


def _submitted(run: Run, address: str, *options: str) -> pd.DataFrame:
    print(f"Job {submit(run, address, options)} runs on the cluster; this machine may disconnect.", file=sys.stderr)
    return trials(run.folder)


@contextlib.contextmanager
def _holding(folder: Folder) -> Iterator[None]:
    try:
        with driving(folder):
            yield
    except KeyboardInterrupt:
        print(f"Interrupted. To go on: rllib-rec resume {folder}", file=sys.stderr)
        raise


def _prepare(log: Log, config: Config, address: str | None) -> dict[str, Dataset]:
    datasets, distinct = dict[str, Dataset](), dict[str, Config]()
    for trial in possible_configs(config):
        if (key := dataset_key(trial)) not in datasets:
            datasets[key] = prepare(log, trial)
        distinct[key + parts_of(trial)] = trial
    for trial in distinct.values():
        require_buildable(trial, datasets[dataset_key(trial)])
    build_user_callbacks(config)
    if address in (None, "local"):
        trials_that_fit(config, datasets)
    return datasets


def _unchanged_log(run: Run) -> Log:
    """The run's copy of the log. If the original is still there, it must be the same too."""
    data = run.config.data
    has_copy = set(LOG_FILES) <= set((run.folder / "log").names())
    if has_copy and START_FILE in run.folder.names():  # Merged with the previous model's rows, so unlike its source.
        return run.log()
    if not has_copy and data.source == DATAFRAME:
        raise UserError(f"{run.folder} ended before it had stored the DataFrame: start the sweep again.")
    fingerprint = run.record["fingerprint"]
    log = run.log() if has_copy else original_log(data, fingerprint)
    has_original = has_copy and Path(data.source).is_absolute() and Path(data.source).exists()
    changed = has_original and original_log(data.model_copy(update={"items": "none"}), fingerprint) is None
    if changed or log is None or log.fingerprint() != fingerprint:
        raise UserError(
            f"The data in {data.source} has changed since this run began. Start a new run on it, "
            "or move the file away to go on with the run's own copy."
        )
    if not has_copy:
        run.upgrade()
        write_log(run.folder / "log", log)
    return log
