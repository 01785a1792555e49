"""Tune's ASHA and PBT, with their memory rebuilt from the run folder. Tune names each trial by our id."""

import math
from statistics import fmean
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, PopulationBasedTraining, TrialScheduler

from rllib_rec.config.loading import value_of
from rllib_rec.config.sweep import Range
from rllib_rec.runs.run import Run, by_setting
from rllib_rec.runs.trial import Row, Trial
from rllib_rec.sweep.plan import search_space


def make_scheduler(run: Run) -> TrialScheduler | None:
    kind = run.config.sweep.scheduler
    return RememberingASHA(run) if kind == "asha" else RememberingPBT(run) if kind == "pbt" else None


class RememberingASHA(FIFOScheduler):
    """Tune's ASHA, told each setting's mean over its seeds. A seed that is first at a rung pauses for the others."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run, self.objective, sweep = run, run.config.sweep.objective, run.config.sweep
        total = max(run.config.train.iterations, sweep.interval)
        self.halving = ASHAScheduler(
            "iteration",
            self.objective,
            "max",
            max_t=total,
            grace_period=sweep.interval,
            reduction_factor=2,
            stop_last_trials=False,
        )
        self.rungs = [sweep.interval << step for step in range((total // sweep.interval).bit_length())]
        self.trials: dict[str, Trial] = {}
        self.settings: dict[int, list[str]] = {}
        self.unjudged: dict[int, list[int]] = {}
        self.paused: list[Any] = []
        self.lost: set[str] = set()
        self.limit: int | None = None
        self._read_new_trials()
        reached = [
            (max(row["time"] for row in rows), rung, setting)
            for setting in self.settings
            for rung in self.rungs
            if (rows := self._rows_at(setting, rung))
        ]
        # The driver may have died before a verdict, or between stopping one seed and the next.
        for _, _, setting in sorted(reached):
            self._judge(setting)
        for trial in list(self.trials.values()):
            if trial.outcome and trial.outcome["status"] == "stopped":
                self._stop(trial.setting, trial.outcome["reason"])

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self.lost.discard(str(trial))
        if str(trial) not in self.trials:
            self._read_new_trials()

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict) -> str:
        setting = self.trials[str(trial)].setting
        if any(rung <= result["iteration"] for rung in self.unjudged[setting]):
            self._refresh(trial)
        if self.trials[str(trial)].outcome:
            return self.STOP
        if not self._waits(trial):
            return self.CONTINUE
        # It goes on from the run folder, so Tune needs no checkpoint of its own.
        tune_controller.pause_trial(trial, should_checkpoint=False)
        self.paused.append(trial)
        return self.NOOP

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict) -> None:
        self._refresh(trial)

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        self.lost.add(str(trial))

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        for trial in self.paused:
            self._judge(self.trials[str(trial)].setting)
            if self.trials[str(trial)].outcome:
                tune_controller.stop_trial(trial)
        self.paused = [trial for trial in self.paused if trial.status == trial.PAUSED]
        promoted = [trial for trial in self.paused if not self._waits(trial)]
        active = [trial for trial in tune_controller.get_live_trials() if trial.status != trial.PAUSED]
        # Tune counts paused trials against its limit, so the seeds that they wait for would never start.
        limiter = getattr(tune_controller.search_alg, "searcher", tune_controller.search_alg)
        self.limit = self.limit or getattr(limiter, "max_concurrent", None)
        if self.limit:
            limiter.max_concurrent = self.limit + len(self.paused) - len(promoted)
        if promoted and len(active) < (self.limit or math.inf):
            return promoted[0]
        return min((trial for trial in active if trial.status == trial.PENDING), key=str, default=None)

    def _read_new_trials(self) -> None:
        for setting, trials in by_setting(self.run.trials()).items():
            if setting not in self.settings:
                self.trials |= {trial.id: trial for trial in trials}
                self.settings[setting], self.unjudged[setting] = [trial.id for trial in trials], list(self.rungs)
                self.halving.on_trial_add(None, SimpleNamespace(trial_id=setting))

    def _refresh(self, trial: Any) -> None:
        record = self.trials[str(trial)] = self.run.trial(str(trial))
        self._judge(record.setting)

    def _waits(self, trial: Any) -> bool:
        record = self.trials[str(trial)]
        return any(rung <= len(record.history) for rung in self.unjudged[record.setting])

    def _seeds(self, setting: int, *statuses: str) -> list[Trial]:
        trials = [self.trials[name] for name in self.settings[setting] if name not in self.lost]
        return [trial for trial in trials if self.run.status(trial) in statuses]

    def _rows_at(self, setting: int, rung: int) -> list[Row]:
        """A row for each seed that has not failed; none while one of them has yet to get there."""
        behind = any(len(trial.history) < rung for trial in self._seeds(setting, "interrupted", "stopped"))
        seeds = [] if behind else self._seeds(setting, "interrupted", "stopped", "finished")
        return [trial.history[:rung][-1] for trial in seeds]

    def _judge(self, setting: int) -> None:
        """At the setting's next rung, if its seeds are there."""
        if not self.unjudged[setting] or not (rows := self._rows_at(setting, rung := self.unjudged[setting][0])):
            return
        self.unjudged[setting].pop(0)
        mean = {"iteration": rung, self.objective: fmean(row[self.objective] for row in rows)}
        weak = self.halving.on_trial_result(None, SimpleNamespace(trial_id=setting), mean) == self.STOP
        # A setting whose seeds have all gone on was promoted by an earlier driver.
        at_rung = any(len(trial.history) == rung for trial in self._seeds(setting, "interrupted"))
        if weak and at_rung and not self._seeds(setting, "finished"):
            self._stop(setting, f"Its setting was in ASHA's lower half at iteration {rung}.")

    def _stop(self, setting: int, reason: str) -> None:
        for trial in self._seeds(setting, "interrupted"):
            trial.end("stopped", reason)


class RememberingPBT(PopulationBasedTraining):
    def __init__(self, run: Run) -> None:
        config = run.config
        space = search_space(config) or {"noise.sigma": [value_of(config, "noise.sigma")]}
        mutations = {key: getattr(domain, "categories", domain) for key, domain in space.items()}
        super().__init__(
            "iteration",
            config.sweep.objective,
            "max",
            perturbation_interval=config.sweep.interval,
            hyperparam_mutations={"trial": {"values": mutations}},
            custom_explore_fn=self._within_ranges,
            log_config=False,
            require_attrs=False,
        )
        self.run = run

    def _within_ranges(self, tune_config: dict[str, Any]) -> dict[str, Any]:
        values = tune_config["trial"]["values"]
        for key, allowed in self.run.config.search.items():
            if isinstance(allowed, Range):
                values[key] = min(max(values[key], allowed.low), allowed.high)
        return tune_config

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        super().on_trial_add(tune_controller, trial)
        sweep, history = self.run.config.sweep, self.run.trial(str(trial)).history
        if judged := len(history) - len(history) % sweep.interval:
            # Private, as PBT has no public way to be told of earlier rounds.
            state = self._trial_state[trial]
            state.last_score = history[judged - 1][sweep.objective]
            state.last_train_time = state.last_perturbation_time = judged
