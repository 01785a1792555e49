"""The baselines of one log: tuned on its validation part, then measured on that or on its test part."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal

import pandas as pd

from rllib_rec.config import Config
from rllib_rec.config.loading import with_values
from rllib_rec.data.cases import Cases
from rllib_rec.data.dataset import Dataset, before_test, genres_of, prepare, prepare_test_cases
from rllib_rec.data.log import Log
from rllib_rec.data.split import settled
from rllib_rec.evaluation.baselines import BASELINES, baseline
from rllib_rec.evaluation.baselines.base import Settings
from rllib_rec.evaluation.baselines.repeat_weight import build_baseline
from rllib_rec.evaluation.cache import digest, remembered
from rllib_rec.evaluation.episodes import episode_returns
from rllib_rec.evaluation.intervals import Result, comparison
from rllib_rec.evaluation.metrics import Metric
from rllib_rec.evaluation.protocol import ranking_metrics
from rllib_rec.evaluation.tuning import objective_of, tuned
from rllib_rec.policy import Policy

HeldOut = Literal["validation", "test"]


def baseline_table(log: Log, config: Config, part: HeldOut = "test", only: Sequence[str] | None = None) -> pd.DataFrame:
    """Ranking metrics of the baselines that are tuned for ranking, with their settings. It needs no run and no Ray."""
    bench = Bench(log, settled(config, log))
    names = only or [name for name in bench.applicable() if not baseline(name).plays_episodes]
    return comparison({}, {name: bench.result(name, part, episodes=False) for name in names})


class Bench:
    def __init__(self, log: Log, config: Config) -> None:
        self.log, self.config = log, with_values(config, {"resources.device": "cpu", "resources.gpus": 0})
        self.chosen: dict[str, Settings] = {}

    @cached_property
    def dataset(self) -> Dataset:
        return prepare(self.log, self.config)

    @cached_property
    def up_to_date(self) -> Dataset:
        """What a model may know at the test."""
        through = before_test(self.log, self.config)
        return self.dataset if through == "train" else prepare(self.log, self.config, through)

    @cached_property
    def test(self) -> Cases:
        return prepare_test_cases(self.log, self.config)

    def applicable(self) -> list[str]:
        return [name for name in BASELINES if not baseline(name).lacks(self.dataset)]

    def parts(self, name: str) -> list[str]:
        return [part for part in baseline(name).parts if part in self.applicable()]

    def settings(self, name: str) -> Settings:
        def compute() -> Settings:
            return tuned(baseline(name), self._parts(name, self.dataset), self.dataset, self.config)

        if name not in self.chosen:
            self.chosen[name] = self._remembered(name, "settings", compute)
        return self.chosen[name]

    def fitted(self, name: str, dataset: Dataset) -> Policy:
        return build_baseline(baseline(name), dataset, **self.settings(name), **self._parts(name, dataset))

    def result(self, name: str, part: HeldOut = "test", episodes: bool = True) -> Result:
        if lacking := baseline(name).lacks(self.dataset):
            return Result({}, f"skipped: it needs {lacking}")
        dataset, cases = (self.up_to_date, self.test) if part == "test" else (self.dataset, self.dataset.validation)

        def compute() -> dict[str, Metric]:
            policy = self.fitted(name, dataset)
            metrics = ranking_metrics(policy, cases, dataset, self.config)
            if episodes:
                metrics["episode_return"] = episode_returns(policy, cases, dataset, self.config, len(cases.users))
            return metrics

        stored = self._remembered(name, self._test_digest if part == "test" else part, compute, episodes)
        note = " ".join(f"{key}={value:g}" for key, value in self.settings(name).items())
        return Result({metric: Metric(*pair) for metric, pair in stored.items()}, note)

    def _parts(self, name: str, dataset: Dataset) -> dict[str, Any]:
        return {part: self.fitted(part, dataset) for part in self.parts(name)}

    def _remembered(self, name: str, what: str, compute: Callable[[], Any], episodes: bool = False) -> Any:
        config, objective = self.config, objective_of(baseline(name), self.config)
        simulated = episodes or objective == "episode_return"
        if name not in BASELINES or (simulated and config.env.responses):
            return compute()  # The user's code may have changed since.
        inputs = name, what, episodes, objective, config.evaluation, self._validation_digest, simulated and config.env
        return remembered(inputs, compute, simulated)

    @cached_property
    def _validation_digest(self) -> str:
        return _digest(self.dataset, self.dataset.validation)

    @cached_property
    def _test_digest(self) -> str:
        return _digest(self.up_to_date, self.test)


def _digest(dataset: Dataset, cases: Cases) -> str:
    return digest(dataset.train, dataset.like_rate, dataset.repeats, genres_of(dataset.catalogue), cases)
