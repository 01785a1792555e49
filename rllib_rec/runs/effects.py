"""Did each searched key matter? Which trials may answer that, and what their answer is."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rllib_rec.config.sweep import Range
from rllib_rec.runs.regression import estimate
from rllib_rec.runs.run import Run
from rllib_rec.runs.scores import ROUNDING, complete, score_table, seed_noise
from rllib_rec.runs.trial import Row, Trial

SMALL_IN_SEED_DEVIATIONS = 2
SMALL_SHARE = 0.01

Search = Mapping[str, list[Any] | Range]


def effects(run: Run, trials: list[Trial]) -> pd.DataFrame:
    """A row for each searched key, the largest effect first."""
    search = {key: values for key, values in run.config.search.items() if key != "seed"}
    if run.config.sweep.scheduler == "pbt":
        return _table([{"key": key, "note": "PBT copies weights between settings"} for key in search])
    status = {trial.id: run.status(trial) for trial in trials}
    # Leaving out what ASHA stopped would hide the bad values, and its scores are lower for being early.
    early = min((len(trial.history) for trial in trials if status[trial.id] == "stopped"), default=None)
    usable = [
        trial
        for trial in trials
        if status[trial.id] == "finished"
        or (early and status[trial.id] in ("stopped", "interrupted") and len(trial.history) >= early)
    ]
    planned = {trial.setting: trial.planned for trial in trials if search.keys() <= trial.planned.keys()}
    table = key_effects(search, planned, complete(score_table(usable, run.config.sweep.objective, early)))
    if early:
        table["matters"] = table["matters"].where(table["matters"].fillna(False))
        table["note"] = (f"up to iteration {early}, where ASHA first stopped a setting; " + table["note"]).str.rstrip(
            "; "
        )
    return table


def key_effects(search: Search, planned: Mapping[int, Row], scores: pd.DataFrame) -> pd.DataFrame:
    """`planned` has the values of every setting, and `scores` a row for each that has a score on every seed."""
    if scores.empty or not search:
        return _table([{"key": key, "note": "no setting has finished"} for key in search])
    if not scores.any(axis=None):
        return _table([{"key": key, "note": "every trial scored 0"} for key in search])
    tried = pd.DataFrame(
        {key: _scaled([row[key] for row in planned.values()], domain) for key, domain in search.items()}, list(planned)
    )
    # A setting that was drawn twice ran on the same seeds twice.
    settings = tried.loc[scores.index].drop_duplicates()
    matrix = scores.loc[settings.index].to_numpy()
    small = np.fmax(SMALL_IN_SEED_DEVIATIONS * seed_noise(matrix)[0], SMALL_SHARE * abs(matrix.mean())) + ROUNDING
    rows = []
    for key in search:
        found, lost = estimate(settings, matrix, key), _lost_values(tried[key], settings[key], search[key])
        matters = True if found.low > 0 else False if found.high <= small and not lost else None
        notes = {
            "only at some values of the other keys": found.conditional,
            "some values have no score, as their trials failed or have not ended": lost,
            "too few settings or seeds": matters is None and not lost,
        }
        rows.append(
            {"key": key, "effect": found.effect, "low": found.low, "high": found.high, "matters": matters}
            | {"best": _text(planned[settings.index[found.best]][key]) if matters and found.best is not None else None}
            | {"note": "; ".join(note for note, applies in notes.items() if applies)}
        )
    return _table(rows)


def _scaled(values: list[Any], domain: list[Any] | Range) -> np.ndarray:
    """Numbers on the scale that was searched, where a list's are evenly spaced; anything else as names."""
    if isinstance(domain, Range):
        return np.log(values) if domain.log else np.array(values, float)
    if all(isinstance(value, int | float) for value in domain):
        return np.searchsorted(sorted(domain), values).astype(float)
    return np.array([str(value) for value in values])


def _lost_values(tried: pd.Series, scored: pd.Series, domain: list[Any] | Range) -> bool:
    """A value that makes every trial diverge matters, though the scores cannot show it."""
    known = tried.between(scored.min(), scored.max()) if isinstance(domain, Range) else tried.isin(scored)
    return not known.all()


def _text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _table(rows: list[Row]) -> pd.DataFrame:
    figures = dict.fromkeys(("effect", "low", "high"), float)
    types = {"key": "str", **figures, "matters": "boolean", "best": "str", "note": "str"}
    table = pd.DataFrame(rows, columns=list(types)).astype(types)
    return table.sort_values("effect", ascending=False, kind="stable", ignore_index=True)
