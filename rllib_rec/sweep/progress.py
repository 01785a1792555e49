"""What the driver does with each trial's news: show it, and record what the trial itself cannot."""

import sys
from pathlib import Path
from typing import Any

from ray import tune
from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, TaskID, TextColumn, TimeElapsedColumn

from rllib_rec.runs.queries import column_name
from rllib_rec.runs.run import Run
from rllib_rec.sweep.trainable import STORAGE_ERROR


def bars(*columns: ProgressColumn) -> Progress:
    """Drawn on a terminal only. In a notebook rich would leave an empty output, and in a log an empty line."""
    drawn = sys.stderr.isatty()
    console = Console(stderr=True, force_jupyter=False, force_terminal=drawn)
    return Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=not drawn)


class ProgressView(tune.Callback):
    """A bar for the sweep and one for each running trial on a terminal, and a line for each that ends."""

    def __init__(self, run: Run, trials: int) -> None:
        self.run, self.objective = run, run.config.sweep.objective
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
        self.bars = bars(*columns)
        self.overall = self.bars.add_task(f"{trials} trials" if trials > 1 else "training", total=trials)
        self.tasks: dict[str, TaskID] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its callbacks for a restore that we never use."""
        return {}

    def on_trial_result(self, iteration: int, trials: list, trial: Any, result: dict, **info: Any) -> None:
        if self.objective not in result:
            return
        if str(trial) not in self.tasks:
            self.tasks[str(trial)] = self.bars.add_task("", total=self.run.config.train.iterations)
        text = f"{trial}  {_described(result['values'])}  {self.objective} {result[self.objective]:.4f}"
        self.bars.update(self.tasks[str(trial)], description=text, completed=result["iteration"])

    def on_trial_complete(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        if str(trial) in self.tasks:
            self.bars.remove_task(self.tasks.pop(str(trial)))
        self.bars.advance(self.overall)
        record = self.run.trial(str(trial))
        best = record.best(self.objective)
        words = [record.id, self.run.status(record), _described(record.values)]
        words += [f"{self.objective} {best[self.objective]:.4f}"] if best else []
        words += [record.outcome["reason"]] if record.outcome else []
        self.bars.console.print("  ".join(words), markup=False, highlight=False, soft_wrap=True)

    def on_trial_error(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        # `trial.get_error()` reads the copy in storage, which Tune has not uploaded yet.
        details = Path(trial.error_file).read_text().strip()
        reason = f"Its process failed {trial.num_failures} times, last with: {details.splitlines()[-1]}"
        self.run.trial(str(trial)).end("failed", reason, details)
        self.on_trial_complete(iteration, trials, trial)


class StopOnError(tune.Stopper):
    """Stops all trials, to wait for `resume`, after an error that is not one trial's: a full disk, or a callback's."""

    def __init__(self, run: Run) -> None:
        self.location = str(run.folder)
        self.error: str | None = None

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        if STORAGE_ERROR in result:
            self.error = self.error or f"Cannot store trials in {self.location}: {result[STORAGE_ERROR]}"
        return False

    def stop_all(self) -> bool:
        return self.error is not None


def _described(values: dict[str, Any]) -> str:
    return " ".join(
        f"{column_name(key)}={f'{value:.3g}' if isinstance(value, float) else value}" for key, value in values.items()
    )
