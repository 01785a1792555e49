"""Confidence intervals of ratios over users that stay valid with rare events, few users and one dominant user.

The error is modeled as `sum(influence * (E - 1))`, with each user's jackknife influence and independent standard
exponentials `E`, as in the Bayesian bootstrap. Each bound adds one unobserved user who moves the estimate towards it,
by one event or, if that is more, by the excess of the largest observed influence over one event. The quantile comes
from three moments. For a count of rare, equally weighted events, this is the exact Poisson interval.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.stats import pearson3

TAIL_PROBABILITY = 0.025


@dataclass(frozen=True, eq=False)
class Ratio:
    """An estimate, as each user's term of its numerator and of its denominator."""

    numerator: np.ndarray
    denominator: np.ndarray
    event_gain: float
    """The effect of one more success, such as a click or a hit, in the numerator's units."""
    event_loss: float
    """The absolute effect of one more failure."""

    @property
    def value(self) -> float:
        return float(self.numerator.sum() / self.denominator.sum())

    @cached_property
    def influence(self) -> np.ndarray:
        """For each user, `value` minus the ratio without that user; 0 if no other user counts."""
        remainder = self.denominator.sum() - self.denominator
        residual = self.numerator - self.value * self.denominator
        return np.divide(residual, remainder, out=np.zeros(len(residual)), where=remainder > 0)

    @property
    def event_steps(self) -> np.ndarray:
        """The decrease and the increase of `value` by one event."""
        return np.array([self.event_loss, self.event_gain]) / self.denominator.sum()

    def select_users(self, user_mask: np.ndarray) -> Self:
        if user_mask.all():
            return self
        return replace(self, numerator=self.numerator[user_mask], denominator=self.denominator[user_mask])


def compute_event_size(sizes: np.ndarray) -> float:
    """The mean of `abs(sizes)`, each weighted by its square: the size of the events that dominate the variance."""
    squares = np.square(sizes, dtype=np.float64)
    return float(squares @ np.abs(sizes) / squares.sum()) if squares.any() else 0.0


def compute_interval(ratio: Ratio) -> tuple[float, float, float]:
    """Return the value and the bounds of its 95% interval."""
    return _compute_bounds(ratio.value, ratio.influence, ratio.event_steps, (1, 1))


def compute_difference(
    ratio: Ratio, comparator: Ratio, comparison_counts: tuple[int, int] = (1, 1)
) -> tuple[float, float, float]:
    """Return `ratio - comparator`, paired by user, and the bounds of its 95% interval.

    The tail probabilities of the lower and the upper bound are divided by `comparison_counts` (Bonferroni).
    Only the same object gives a zero-width interval: two models with equal samples may still differ.
    """
    if ratio is comparator:
        return 0.0, 0.0, 0.0
    difference, user_weights = ratio.value - comparator.value, ratio.denominator / ratio.denominator.sum()
    steps = np.maximum(ratio.event_steps, comparator.event_steps[::-1])
    # An unobserved user who favors the weaker model also lacks the mean difference.
    steps += np.maximum([difference, -difference], 0) * (user_weights @ user_weights)
    return _compute_bounds(difference, ratio.influence - comparator.influence, steps, comparison_counts)


def _compute_bounds(
    value: float, influence: np.ndarray, event_steps: np.ndarray, comparison_counts: tuple[int, int]
) -> tuple[float, float, float]:
    direction, squares = np.array([-1, 1]), np.square(influence)
    unobserved = np.maximum(event_steps, np.abs(influence).max() - event_steps.max())
    std = np.sqrt(squares.sum() + unobserved**2)
    skewness = 2 * (direction * (squares @ influence) + unobserved**3) / np.where(std > 0, std, 1) ** 3
    margins = unobserved + std * pearson3.isf(TAIL_PROBABILITY / np.array(comparison_counts), skewness)
    return value, float(value - margins[0]), float(value + margins[1])
