"""A run as Tune's own `ResultGrid`. It is made from the run folder, as one run may span many Tune experiments."""

import pandas as pd
from ray import tune
from ray.train._internal.session import _TrainingResult
from ray.tune.experiment import Trial as TuneTrial

from rllib_rec.runs.folder import RUN_FILE
from rllib_rec.runs.run import Location, Run
from rllib_rec.runs.trial import Trial

STATUSES = {"finished": "TERMINATED", "stopped": "TERMINATED", "interrupted": "PAUSED"}


def result_grid(location: Location) -> tune.ResultGrid:
    """A result for each trial. Its config is the searched keys and the seed, and its metrics are the history."""
    return tune.ResultGrid(_Analysis(Run(location)))


class _StoredTrial(TuneTrial):
    def __init__(self, run: Run, trial: Trial) -> None:
        super().__init__("rllib-rec", config=trial.values, trial_id=trial.id, stub=True)
        self.record, self.status = trial, STATUSES.get(run.status(trial), "ERROR")
        self.rows = [
            {name: value for name, value in row.items() if name != "values"}
            | {"training_iteration": row["iteration"], "trial_id": trial.id}
            for row in trial.history
        ]
        kept = {trial.best(run.config.sweep.objective).get("iteration"), len(self.rows)}
        self.run_metadata.last_result = {"config": trial.values}
        for row, stored in zip(self.rows, trial.history, strict=True):
            self.update_last_result(row | {"config": stored["values"]})
            if row["iteration"] in kept:
                checkpoint = tune.Checkpoint(trial.checkpoint(stored["iteration"]).path, run.folder.filesystem)
                self.run_metadata.checkpoint_manager.register_checkpoint(_TrainingResult(checkpoint, self.last_result))

    @property
    def path(self) -> str:
        return self.record.folder.path

    def get_error(self) -> tune.TuneError | None:
        return tune.TuneError(self.record.outcome["reason"]) if self.record.outcome else None


class _Analysis(tune.ExperimentAnalysis):
    def __init__(self, run: Run) -> None:
        self.run = run
        super().__init__(
            f"{run.folder.path}/{RUN_FILE}",
            storage_filesystem=run.folder.filesystem,
            default_metric=run.config.sweep.objective,
            default_mode="max",
        )

    def _load_trials(self) -> list[_StoredTrial]:
        return [_StoredTrial(self.run, trial) for trial in self.run.trials()]

    def _fetch_trial_dataframe(self, trial: _StoredTrial) -> pd.DataFrame:
        return pd.DataFrame(trial.rows)
