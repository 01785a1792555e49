"""The click rate that lists would have had, from impressions that another policy chose.

The policy judged is a uniform choice from each user's list. `w` is its chance of the logged item over the propensity.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rllib_rec.data.cases import NO_ITEM
from rllib_rec.evaluation.intervals import INTERVAL_SUFFIXES
from rllib_rec.evaluation.jackknife import Ratio, compute_difference, compute_event_size, compute_interval

LOGGING = "logging"
ESTIMATORS = ("ips", "snips", "dr")
FEWEST_EFFECTIVE_ROWS, FEWEST_USERS = 30, 10
NO_INTERVAL = (np.nan, np.nan, np.nan)
FOLDS = 5
# A user's or an item's effect is shrunk as if it had this many more clicks, all of them as expected.
PRIOR_CLICKS = 2.0
# The mean weight is inconsistent with 1 beyond this many standard errors.
MAX_WEIGHT_Z_SCORE = 3


class Impressions(NamedTuple):
    user: np.ndarray
    item: np.ndarray
    click: np.ndarray
    propensity: np.ndarray
    draws: np.ndarray
    """For each user, the logging policy's draws that their rows stand for: more than the rows if some were left out."""


class ModelEstimates(NamedTuple):
    ratios: dict[str, Ratio]
    """By estimator. Those that the log does not support are absent."""
    has_list: np.ndarray
    """A mask of the users whom the model has a list for."""
    effective_row_count: float
    mean_weight: float

    def select_ratio(self, estimator: str, other: ModelEstimates) -> Ratio:
        """Restrict the estimate to the users whom both this model and `other` have a list for."""
        return self.ratios[estimator].select_users(self.has_list & other.has_list)


class ClickModel:
    """clicks = user effect * item effect. There is one fit for each fold of the rows, made from the other folds."""

    def __init__(self, rows: Impressions, items: int) -> None:
        self.rows, self.fold = rows, np.random.default_rng(0).integers(FOLDS, size=len(rows.user))
        self.effects = [self._fitted(self.fold != fold, items) for fold in range(FOLDS)]

    def _fitted(self, used: np.ndarray, items: int) -> tuple[np.ndarray, np.ndarray]:
        user, item, click = self.rows.user[used], self.rows.item[used], self.rows.click[used]
        rate, of_user = click.sum() / max(len(click), 1), np.ones(len(self.rows.draws))
        for _ in range(3):
            of_item = rate * _shrunk(item, click, rate * of_user[user], items)
            of_user = _shrunk(user, click, of_item[item], len(of_user))
        return of_user, of_item

    def predict(self, lists: np.ndarray, listed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row: the chance of a click on its item where `listed`, and on a choice from its user's list."""
        rows, real = self.rows, lists != NO_ITEM
        logged, chosen = np.zeros(len(listed)), np.zeros(len(listed))
        for fold, (of_user, of_item) in enumerate(self.effects):
            own, plain = self.fold == fold, of_user[rows.user[listed]] * of_item[rows.item[listed]]
            # The lists know of tastes, which the two effects do not.
            others = ~own[listed]
            lift = (rows.click[listed][others].sum() + PRIOR_CLICKS) / (plain[others].sum() + PRIOR_CLICKS)
            logged[own & listed] = np.minimum(lift * plain[~others], 1)
            chances = np.minimum(lift * of_user[:, None] * of_item[lists], 1) * real
            chosen[own] = (chances.sum(1) / real.sum(1).clip(1))[rows.user[own]]
        return logged, chosen


def _shrunk(group: np.ndarray, click: np.ndarray, expected: np.ndarray, groups: int) -> np.ndarray:
    return (np.bincount(group, click, groups) + PRIOR_CLICKS) / (np.bincount(group, expected, groups) + PRIOR_CLICKS)


def importance_weights(rows: Impressions, lists: np.ndarray) -> np.ndarray:
    listed = np.zeros(len(rows.user), bool)
    for place in lists.T:
        listed |= place[rows.user] == rows.item
    return listed / ((lists != NO_ITEM).sum(1).clip(1)[rows.user] * rows.propensity.astype(np.float64))


def effective_rows(w: np.ndarray) -> float:
    return float(w.sum() ** 2 / (w @ w)) if w.any() else 0.0


def estimators(rows: Impressions, w: np.ndarray, logged: np.ndarray, chosen: np.ndarray) -> dict[str, Ratio]:
    """ips = mean(w r), snips = sum(w r) / sum(w), and dr = mean(chosen) + sum(w (r - logged)) / sum(w)."""

    def by_user(values: np.ndarray) -> np.ndarray:
        return np.bincount(rows.user, values, len(rows.draws))

    clicks, direct = by_user(w * rows.click), by_user(chosen) / by_user(np.ones(len(w))).clip(1) * rows.draws
    gain, loss = _compute_event_changes(compute_event_size(w), clicks.sum() / w.sum())
    scale = rows.draws.sum() / w.sum()
    return {
        "ips": Ratio(clicks, rows.draws, gain, loss),
        "snips": Ratio(clicks, by_user(w), gain, loss),
        "dr": Ratio(direct + scale * (clicks - by_user(w * logged)), rows.draws, scale * gain, scale * loss),
    }


def _compute_event_changes(weight: float, click_rate: float) -> tuple[float, float]:
    """The absolute residuals of one more row of this `weight`, with a click and without."""
    return weight * (1 - click_rate), weight * click_rate


def estimates(rows: Impressions, lists: dict[str, np.ndarray], rivals: tuple[str, ...] = ()) -> pd.DataFrame:
    """A row for each model's `lists` (users by places) and estimator, with no number where the log cannot tell.

    `over_NAME` is the paired lead over the logging policy and over each of `rivals`, on the users whom both models
    have a list for. The intervals of one row's leads hold jointly.
    """
    click_model = ClickModel(rows, max(int(items.max()) for items in [rows.item, *lists.values()]) + 1)
    # Models that share an array of lists are one model, whose difference from itself is exactly 0.
    distinct = {id(items): items for items in lists.values()}
    by_id = {key: _estimate_lists(rows, items, click_model) for key, items in distinct.items()}
    models = {name: by_id[id(items)] for name, items in lists.items()} | {LOGGING: _estimate_logging(rows)}
    table = []
    for name, model in models.items():
        comparators = {rival: models[rival] for rival in (LOGGING, *rivals)}
        for estimator in ESTIMATORS:
            value, low, high = compute_interval(model.ratios[estimator]) if estimator in model.ratios else NO_INTERVAL
            table.append(
                {"model": name, "estimator": estimator, "value": value, "low": low, "high": high}
                | {"effective_rows": model.effective_row_count, "mean_weight": model.mean_weight}
                | _compute_differences(model, comparators, estimator)
            )
    frame = pd.DataFrame(table)
    # A rate lies in [0, 1], but the values of ips and dr need not.
    return frame.assign(
        low=np.maximum(frame["low"], np.minimum(frame["value"], 0)),
        high=np.minimum(frame["high"], np.maximum(frame["value"], 1)),
    )


def _estimate_lists(rows: Impressions, lists: np.ndarray, click_model: ClickModel) -> ModelEstimates:
    w, has_list = importance_weights(rows, lists), (lists != NO_ITEM).any(1)
    rows = rows._replace(draws=rows.draws * has_list)
    effective_row_count, mean_weight = effective_rows(w), w.sum() / max(rows.draws.sum(), 1)
    ratios = {}
    if effective_row_count >= FEWEST_EFFECTIVE_ROWS and len(np.unique(rows.user[w > 0])) >= FEWEST_USERS:
        ratios = estimators(rows, w, *click_model.predict(lists, w > 0))
        # ips is biased by the factor mean_weight, which would be reported as a difference.
        if abs(mean_weight - 1) > MAX_WEIGHT_Z_SCORE * mean_weight / np.sqrt(effective_row_count):
            del ratios["ips"]
    return ModelEstimates(ratios, has_list, effective_row_count, mean_weight)


def _estimate_logging(rows: Impressions) -> ModelEstimates:
    clicks, row_counts = (np.bincount(rows.user, values, len(rows.draws)) for values in (rows.click, None))
    ratios = dict.fromkeys(ESTIMATORS, Ratio(clicks, row_counts, *_compute_event_changes(1, rows.click.mean())))
    return ModelEstimates(ratios, np.ones(len(clicks), bool), float(len(rows.user)), 1.0)


def _compute_differences(
    model: ModelEstimates, comparators: dict[str, ModelEstimates], estimator: str
) -> dict[str, float]:
    comparison_count = max(len({id(comparator) for comparator in comparators.values()} - {id(model)}), 1)
    columns: dict[str, float] = {}
    for name, comparator in comparators.items():
        interval = NO_INTERVAL
        if estimator in model.ratios and estimator in comparator.ratios:
            ratio = model.select_ratio(estimator, comparator)
            other = ratio if comparator is model else comparator.select_ratio(estimator, model)
            if ratio.denominator.any() and other.denominator.any():
                interval = compute_difference(ratio, other, (comparison_count, comparison_count))
        columns |= {f"over_{name}{suffix}": each for suffix, each in zip(INTERVAL_SUFFIXES, interval, strict=True)}
    return columns
