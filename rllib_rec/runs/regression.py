"""How far one searched key moves the score, by least squares, with the other keys and the seeds accounted for."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.regression.linear_model import OLS, RegressionResults

from rllib_rec.runs.scores import ROUNDING, seed_noise

LEVEL = 0.02
"""Stricter than the usual 5%, as every key is tested and Optuna's designs are not quite random."""
INTERACTION_LEVEL = 0.005
ENTRY_LEVEL = 0.05
MAX_LEVELS = 5
MAX_DEGREE = 4
SETTINGS_PER_DEGREE = 40
MAX_POINTS = 9
MAX_TERMS = 40
MIN_FREEDOM = 2
MATCHED_SHARE = 2 / 3
"""With at most this many cells for each setting, most settings have another that differs in the one key alone."""


class Estimate(NamedTuple):
    effect: float
    """The score at the key's best value less that at its worst."""
    low: float = np.nan
    high: float = np.nan
    best: int | None = None
    """The row of a setting with the best value."""
    conditional: bool = False
    """Whether this holds at one setting of the other keys, rather than on average."""


def estimate(settings: pd.DataFrame, scores: np.ndarray, key: str) -> Estimate:
    """`settings` has a column for each key, of floats on the scale searched or of names; `scores` one for each seed."""
    values = settings[key]
    if values.nunique() < 2:
        return Estimate(np.nan)
    # A key that changes nothing at all makes copies of a setting. They count in averages, but not as evidence.
    distinct = ~pd.DataFrame(scores).assign(value=values.to_numpy()).duplicated().to_numpy()
    decides_alone = distinct.sum() == values.nunique() <= len(values) / 2
    others = [name for name in settings if name != key and not decides_alone]
    cells = settings.groupby(others).ngroup().to_numpy() if others else np.zeros(len(values), int)
    terms = _terms(values, degree=min(2 + len(values) // SETTINGS_PER_DEGREE, MAX_DEGREE))
    if cells.max() + 1 > MATCHED_SHARE * len(cells) or np.linalg.matrix_rank(_centred(terms, cells)) < terms.shape[1]:
        return _spread(_adjusted_fit(terms, settings[others], scores.mean(1), distinct), terms, values)
    average = _spread(_matched_fit(terms, cells, scores, distinct), terms, values)
    if not average.low > 0 and others and (within := _largest_in_a_cell(cells[distinct], scores[distinct])).low > 0:
        return within
    return average


def _terms(values: pd.Series, degree: int) -> np.ndarray:
    """A term for each value but the first or, for many numbers, a polynomial."""
    if values.dtype != float or values.nunique() <= degree + 1 or values.nunique() <= min(MAX_LEVELS, len(values) / 2):
        return pd.get_dummies(values, drop_first=True, dtype=float).to_numpy()
    scaled = 2 * (values - values.min()) / (values.max() - values.min()) - 1
    return np.polynomial.legendre.legvander(scaled.to_numpy(), degree)[:, 1:]


def _centred(columns: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return columns - pd.DataFrame(columns).groupby(groups).transform("mean").to_numpy()


def _fit(scores: np.ndarray, design: np.ndarray, freedom: int) -> RegressionResults | None:
    if freedom < MIN_FREEDOM or np.linalg.matrix_rank(design) < design.shape[1]:
        return None
    model = OLS(scores, design)
    model.df_resid = freedom
    return model.fit()


def _matched_fit(
    terms: np.ndarray, cells: np.ndarray, scores: np.ndarray, distinct: np.ndarray
) -> RegressionResults | None:
    """Compare trials that differ in this key alone, so that nothing the others do can leak in."""
    seeds = scores.shape[1]
    # Centring absorbs a term for each seed and each cell, of which there may be thousands.
    trials = np.column_stack([(scores - scores.mean(0)).ravel(), terms.repeat(seeds, 0)])
    centred = _centred(trials, cells.repeat(seeds))
    absorbed = seeds - 1 + len(set(cells[distinct]))
    return _fit(centred[:, 0], centred[:, 1:], distinct.sum() * seeds - absorbed - terms.shape[1])


def _adjusted_fit(
    terms: np.ndarray, others: pd.DataFrame, means: np.ndarray, distinct: np.ndarray
) -> RegressionResults | None:
    """Regress the settings' means, so that whatever the model misses counts as noise however many seeds repeat it."""
    room = distinct.sum() - 1 - terms.shape[1] - MIN_FREEDOM
    design = np.hstack([terms, _explanatory_terms(others, means, min(room, MAX_TERMS))])
    return _fit(means, design, distinct.sum() - design.shape[1])


def _explanatory_terms(others: pd.DataFrame, means: np.ndarray, most: int) -> np.ndarray:
    """A constant, and those curves and products of the other keys that explain the scores, best first.

    They are chosen without a look at the key under test, which therefore gains nothing by the choice.
    """
    chosen = np.ones((len(means), 1))
    blocks = [_terms(values, MAX_DEGREE) for _, values in others.items()]
    products = [a[:, :2, None] * b[:, None, :2] for a, b in combinations(blocks, 2) if a.size and b.size]
    candidates = np.hstack([chosen, *blocks, *(product.reshape(len(means), -1) for product in products)])
    for _ in range(most):
        basis = np.linalg.qr(chosen).Q
        residuals, rest = (columns - basis @ (basis.T @ columns) for columns in (means, candidates))
        explained = (residuals @ rest) ** 2 / (np.square(rest).sum(0) + ROUNDING)
        freedom = len(means) - chosen.shape[1] - 1
        left = max(residuals @ residuals - explained.max(), ROUNDING**2)
        if stats.f.sf(explained.max() * freedom / left, 1, freedom) > ENTRY_LEVEL / max(len(blocks), 1):
            break
        chosen = np.column_stack([chosen, candidates[:, explained.argmax()]])
    return chosen


def _spread(fit: RegressionResults | None, terms: np.ndarray, values: pd.Series) -> Estimate:
    """The best value against the worst. The interval holds for all pairs at once, as those two are picked by it."""
    if fit is None:
        return Estimate(np.nan)
    distinct, points = np.unique(values.to_numpy(), return_index=True)
    if len(distinct) > max(MAX_POINTS, terms.shape[1] + 1):
        points = points[np.linspace(0, len(points) - 1, MAX_POINTS).round().astype(int)]
    count = terms.shape[1]
    first, second = np.triu_indices(len(points), 1)
    contrasts = terms[points[first]] - terms[points[second]]
    gaps = np.abs(contrasts @ fit.params[:count])
    errors = np.sqrt(np.abs((contrasts @ fit.cov_params()[:count, :count] * contrasts).sum(1)))
    scheffe = np.sqrt(count * stats.f.isf(LEVEL, count, fit.df_resid))
    margins = min(scheffe, stats.t.isf(LEVEL / 2 / len(gaps), fit.df_resid)) * errors
    best = int(points[np.argmax(terms[points] @ fit.params[:count])])
    return Estimate(gaps.max(), max((gaps - margins).max() - ROUNDING, 0), (gaps + margins).max(), best)


def _largest_in_a_cell(cells: np.ndarray, scores: np.ndarray) -> Estimate:
    """A key may help at some settings of the others and hurt at the rest, which an average hides."""
    deviation, freedom = seed_noise(scores)
    means = pd.Series(scores.mean(1)).groupby(cells)
    gaps, pairs = means.max() - means.min(), (means.size() * (means.size() - 1) / 2).sum()
    margin = stats.t.isf(INTERACTION_LEVEL / 2 / pairs, freedom) * deviation * np.sqrt(2 / scores.shape[1])
    return Estimate(gaps.max(), gaps.max() - margin - ROUNDING, gaps.max() + margin, conditional=True)
