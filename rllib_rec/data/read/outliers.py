"""Find times and values that are orders of magnitude from the rest of their column."""

import numpy as np

from rllib_rec.data.log import MIN_EPOCH
from rllib_rec.data.read.table import Cells

MAX_EPOCH = 4e18
"""2096 in nanoseconds."""
MIN_DAY_NUMBER = 30_000
"""1982 as a spreadsheet's serial number. Dates such as 20240131 are larger."""
MIN_VALUE_COUNT = 20
MIN_GAP_RATIO = 100
MIN_GAP_RATIO_OF_MANY = 1e5


def find_outliers(cells: Cells, columns: dict[str, np.ndarray]) -> tuple[np.ndarray, str]:
    """Return a mask of the rows with an outlier, and a description of the first in each column, which may be empty."""
    mask, descriptions = np.zeros(len(cells.columns["item"]), bool), []
    for role, find in (("time", _find_time_outliers), ("value", _find_value_outliers)):
        if role in columns and (is_outlier := find(cells, columns[role])).any():
            index, inliers = int(is_outlier.argmax()), np.flatnonzero(~is_outlier)
            low, high = (cells.get_text(role, inliers[at(columns[role][inliers])]) for at in (np.argmin, np.argmax))
            descriptions.append(
                f"{cells.place(index)}: the {role} {cells.get_text(role, index)!r} is an outlier "
                f"(1 of {np.count_nonzero(is_outlier):,}); the others run from {low} to {high}."
            )
            mask |= is_outlier
    return mask, " ".join(descriptions)


def _find_time_outliers(cells: Cells, times: np.ndarray) -> np.ndarray:
    """Among dates and epoch times, mask placeholders such as 0, 1900 and 9999, and reject a mix of units."""
    is_outlier = np.zeros(len(times), bool)
    if times.max() < 3 * times.min():
        return is_outlier
    if not len(epochs := times[(times > MIN_EPOCH) & (times < MAX_EPOCH)]):
        first_time = times.min(where=times > 0, initial=np.inf)
        return (times <= 0) & (MIN_DAY_NUMBER < first_time <= times.max() < 1.5 * first_time)
    median = np.quantile(epochs, 0.5, method="lower")
    ratios = times / median
    # A clock that counts from the start of the log has many rows there.
    if np.mean((ratios > 1 / 30) & (ratios < 1 / 3)) > 0.02:
        return is_outlier
    is_outlier = (ratios < 1 / 3) | (ratios > 3)
    is_other_unit = np.any([np.abs(ratios / 1000.0**power - 1) < 0.5 for power in (-3, -2, -1, 1, 2, 3)], axis=0)
    if is_other_unit.any():
        first, second = sorted([int(is_outlier.argmin()), int(is_other_unit.argmax())])
        raise cells.fault(
            second,
            f"the time {cells.get_text('time', second)!r} is in another unit than {cells.get_text('time', first)!r} "
            f"({cells.place(first)}). Convert the column to one unit, such as seconds or milliseconds.",
        )
    # Among counters or day numbers, the epoch times are the outliers.
    return times > MIN_EPOCH if np.count_nonzero((times > 1) & (times < MIN_EPOCH)) > len(epochs) else is_outlier


def _find_value_outliers(cells: Cells, values: np.ndarray) -> np.ndarray:
    """Mask the magnitudes above a wide gap. A heavy tail is continuous, so it has none."""
    magnitudes = np.abs(values)
    ordered = np.sort(magnitudes[magnitudes > 0]).astype(np.float64)
    if len(ordered) < MIN_VALUE_COUNT:
        return np.zeros(len(values), bool)
    upper_half = ordered[len(ordered) // 2 :]
    # Many values above a gap may be a second event type, such as purchases among views.
    is_few = np.arange(len(upper_half) - 1, 0, -1) <= max(3, len(ordered) // 1000)
    is_gap = upper_half[1:] > upper_half[:-1] * np.where(is_few, MIN_GAP_RATIO, MIN_GAP_RATIO_OF_MANY)
    return magnitudes > upper_half[:-1][is_gap].min(initial=np.inf)
