"""A sweep's scores as a table of settings by seeds, and which settings tie with the winner."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from rllib_rec.runs.run import Run
from rllib_rec.runs.trial import Trial

TIE_LEVEL = 0.05
ROUNDING = 1e-9


def score_table(trials: Iterable[Trial], objective: str, iterations: int | None = None) -> pd.DataFrame:
    """A row for each setting and a column for each seed: the trial's best score, within its first `iterations`."""
    scores: dict[int, dict[int, float]] = {}
    for trial in trials:
        best = max(row[objective] for row in trial.history[:iterations])
        scores.setdefault(trial.planned["seed"], {})[trial.setting] = best
    return pd.DataFrame(scores, dtype=float).sort_index()


def complete(scores: pd.DataFrame) -> pd.DataFrame:
    """The largest block of settings that share their seeds, so that every comparison is paired."""
    patterns = Counter(map(tuple, scores.notna().to_numpy()))
    seeds = max(patterns, key=lambda pattern: patterns[pattern] * sum(pattern), default=())
    return scores.loc[:, list(seeds)].dropna()


def seed_noise(scores: np.ndarray) -> tuple[float, int]:
    """The standard deviation left when settings and seeds are both accounted for, and its degrees of freedom."""
    freedom = (scores.shape[0] - 1) * (scores.shape[1] - 1)
    residuals = scores - scores.mean(0) - scores.mean(1, keepdims=True) + scores.mean()
    return float(np.sqrt(np.square(residuals).sum() / freedom)) if freedom else np.nan, freedom


def has_distinct_scores(setting_means: pd.Series) -> bool:
    """False if every setting scored 0, or if two or more were scored and all are equal: then there is no winner."""
    if len(setting_means) < 2:
        return bool(setting_means.all())
    return setting_means.max() - setting_means.min() > ROUNDING


def ties(run: Run, trials: list[Trial], winner: Trial) -> dict[int, bool]:
    """Whether each setting is within seed noise of the winner's. One that cannot be compared is left out.

    The winner was picked from them all, so the level is shared among its rivals (Bonferroni).
    """
    finished = [trial for trial in trials if run.status(trial) == "finished"]
    scores = score_table(finished, run.config.sweep.objective)
    # PBT's trials copy each other, so they are not repeats of anything.
    if winner.setting not in scores.index or run.config.sweep.scheduler == "pbt":
        return {winner.setting: True}
    scores = scores.loc[:, scores.loc[winner.setting].notna()].dropna()
    deviation, freedom = seed_noise(scores.to_numpy())
    if not freedom:
        return {winner.setting: True}
    margin = stdtrit(freedom, 1 - TIE_LEVEL / (len(scores) - 1)) * deviation * np.sqrt(2 / scores.shape[1])
    means = scores.mean(axis=1)
    return (means[winner.setting] - means <= margin + ROUNDING).to_dict()
