"""The comparison table: each metric with its 95% interval, and paired differences from the rivals."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rllib_rec.evaluation.jackknife import Ratio, compute_difference, compute_event_size, compute_interval
from rllib_rec.evaluation.metrics import Metric

POLICY = "policy"
INTERVAL_SUFFIXES = ("", "_low", "_high")


class Result(NamedTuple):
    metrics: dict[str, Metric]
    note: str
    """The settings chosen, or why the model was skipped."""


def build_ratios(metrics: dict[str, Metric]) -> dict[str, Ratio]:
    """Convert each model's values of one metric. Models that share a `Metric` object share a `Ratio` object."""
    counts = next(iter(metrics.values())).counts.astype(np.float64)
    user_values = np.concatenate([metric.totals / counts.clip(1) for metric in metrics.values()])
    # Where no model has a hit, 1 is the largest value of a ranking metric and the reward of one like.
    event_size = (compute_event_size(user_values) or 1) * (counts @ counts) / counts.sum()
    ratios = {id(metric): Ratio(metric.totals, counts, event_size, event_size) for metric in metrics.values()}
    return {model: ratios[id(metric)] for model, metric in metrics.items()}


def comparison(models: dict[str, Result], baselines: dict[str, Result]) -> pd.DataFrame:
    """`METRIC_diff` is each row's lead over the best of `baselines`, which `METRIC_versus` names.

    `METRIC_over_NAME` is its lead over each of `models` but the policy. Each has a `_low` and a `_high`.
    """
    results = models | baselines
    means: dict[str, pd.Series] = {}
    details: dict[str, Any] = {}
    for name in dict.fromkeys(name for result in results.values() for name in result.metrics):
        metrics = {model: result.metrics[name] for model, result in results.items() if name in result.metrics}
        mean = means[name] = pd.Series({model: metric.mean for model, metric in metrics.items()})
        # Coverage belongs to the whole set of users, and is no mean over them.
        if name == "coverage":
            continue
        ratios = build_ratios(metrics)
        intervals = _build_columns(name, {model: compute_interval(ratio) for model, ratio in ratios.items()})
        details |= dict(intervals.drop(columns=name).clip(*_get_range(name, metrics)).items())
        rivals = {f"{name}_over_{model}": (model, 1) for model in metrics if model in models and model != POLICY}
        if simple := [model for model in metrics if model in baselines]:
            details[f"{name}_versus"] = best = str(mean[simple].idxmax())
            # Selecting the best baseline on these users biases the difference down, so the upper bound is adjusted.
            rivals = {f"{name}_diff": (best, len(simple))} | rivals
        for column, (rival, candidate_count) in rivals.items():
            rows = {model: compute_difference(ratios[model], ratios[rival], (1, candidate_count)) for model in ratios}
            details |= dict(_build_columns(column, rows).items())
    notes = {"note": [result.note for result in results.values()]}
    return pd.DataFrame(means | details | notes, index=pd.Index(list(results), name="model")).reset_index()


def _build_columns(column: str, intervals: dict[str, tuple[float, float, float]]) -> pd.DataFrame:
    return pd.DataFrame(list(intervals.values()), list(intervals), [column + suffix for suffix in INTERVAL_SUFFIXES])


def _get_range(name: str, metrics: dict[str, Metric]) -> tuple[float, float]:
    """The values that the mean can take. A user model's rewards and a custom metric may lie outside [0, 1]."""
    is_nonnegative = all((metric.totals >= 0).all() for metric in metrics.values())
    is_fraction = name != "episode_return" and all(metric.mean <= 1 for metric in metrics.values())
    return 0 if is_nonnegative else -np.inf, 1 if is_fraction else np.inf
