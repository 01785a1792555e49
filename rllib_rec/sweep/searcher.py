"""Optuna through Tune, remembering by reading the run folder."""

import itertools
from typing import Any

import optuna
from ray.tune.search import Searcher
from ray.tune.search.optuna import OptunaSearch

from rllib_rec.runs.run import Run, by_setting, mean_best
from rllib_rec.runs.trial import Trial
from rllib_rec.sweep.plan import drawn_settings, plan_setting, search_space, setting_count, skip_duplicates, tune_config


def random_settings(total: int) -> int:
    """How many settings are drawn blindly. Optuna's own 10 would be most of a small sweep."""
    return min(max(total // 3, 3), 10)


def sampler(total: int, seed: int) -> optuna.samplers.TPESampler:
    return optuna.samplers.TPESampler(n_startup_trials=random_settings(total), seed=seed)


class RememberingOptuna(Searcher):
    """Hands out the unfinished trials, then new settings. Optuna is told each setting's mean over its seeds.

    After the blind draws, a setting is proposed only when as many have ended, and half of all so far.
    """

    def __init__(self, run: Run, unfinished: list[Trial]) -> None:
        super().__init__(metric=run.config.sweep.objective, mode="max")
        self.run, self.waiting, self.total = run, list(unfinished), setting_count(run.config)
        self.live: set[str] = set()
        self.needs_results = False

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if self.needs_results:
            return None
        if not self.waiting:
            settings = by_setting(self.run.trials())
            # A deleted folder leaves a gap in the numbers.
            number = next(number for number in itertools.count() if number not in settings)
            if number >= self.total:
                return Searcher.FINISHED
            ended = [trials for trials in settings.values() if "interrupted" not in map(self.run.status, trials)]
            blind = random_settings(self.total)
            if self.live and len(settings) >= blind and len(ended) < max(blind, len(settings) / 2):
                self.needs_results = True
                return None
            # Optuna repeats its best values of lists and integers; an untried random draw replaces a repeat.
            candidates = itertools.chain([self.propose(number, ended)], drawn_settings(self.run.config))
            planned = (trial.planned for trials in settings.values() for trial in trials)
            if (values := next(skip_duplicates(self.run.config, candidates, planned), None)) is None:
                return Searcher.FINISHED
            self.waiting = plan_setting(self.run, number, values, existing=set())
        self.live.add(trial_id)
        return tune_config(self.waiting.pop(0))

    def propose(self, number: int, ended: list[list[Trial]]) -> dict[str, Any]:
        space = search_space(self.run.config)
        if not space:
            return {}
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        search = OptunaSearch(space, self.metric, self.mode, sampler=sampler(self.total, self.run.config.seed + number))
        for trials in ended:
            statuses = {self.run.status(trial) for trial in trials}
            if "damaged" not in statuses:
                # Optuna ignores failures, and would go on proposing what diverges; no figure is below 0.
                score = 0 if "failed" in statuses else mean_best(trials, self.metric)
                search.add_evaluated_point({key: trials[0].planned[key] for key in space}, score)
        return search.suggest("next")

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        """The run folder has the result already."""
        self.live.discard(trial_id)
        self.needs_results = False

    def save(self, checkpoint_path: str) -> None:
        """There is no state but the run folder."""
