"""Times as numbers: seconds since 1970 where they are dates."""

import re
import warnings
from contextlib import suppress
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rllib_rec.data.read.table import Cells, present
from rllib_rec.data.read.values import distinct, is_number, numbers
from rllib_rec.errors import UserError

ISO = "ISO8601"
DAYS = [
    *(mark.join(f"%{part}" for part in order) for mark in "/.-" for order in ["dmY", "mdY", "dmy", "mdy", "ymd"]),
    *("%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
]
CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
SECONDS_PER_DAY = 86_400
REMEDY = (
    "Correct the row, give the spelling as in --set data.date_format=%d/%m/%Y, "
    "or keep the file's order with --set data.columns.time=none."
)


def read_times(cells: Cells, date_format: str | None) -> np.ndarray:
    times = _read_dates(cells, date_format)
    if "time_of_day" not in cells.columns:
        return times
    # The prefix makes each clock time a date, whose epoch time is the seconds since midnight.
    clock_times = _parse_with_any_clock(
        pc.binary_join_element_wise("1970", cells.columns["time_of_day"].cast(pa.string()), " "), "%Y"
    )
    hint = "Correct the row, or use only the dates with --set data.columns.time_of_day=none."
    cells.require("time_of_day", np.isfinite(clock_times), "a time such as 14:05", hint)
    return times - times % SECONDS_PER_DAY + clock_times


def _read_dates(cells: Cells, date_format: str | None) -> np.ndarray:
    """Dates are read in every spelling that fits the first, as only a late row may show which is the day."""
    values = cells.columns["time"]
    cells.require("time", present(values), "a time", REMEDY)
    is_text = pa.types.is_string(values.type)
    if pa.types.is_temporal(values.type) or not (date_format or (is_text and not is_number(values[0].as_py()))):
        times = numbers(values)
        cells.require("time", np.isfinite(times), "a number, as the first is", REMEDY)
        is_day = 1900_01_01 <= times.min() <= times.max() <= 2100_12_31
        return days if is_day and np.isfinite(days := _dates(values, "%Y%m%d")).all() else times

    if not date_format and values[0].as_py().endswith((" UTC", " GMT")):
        values = pc.replace_substring_regex(values, " (UTC|GMT)$", "")
    options = [date_format] if date_format else spellings(values[0].as_py()) or [ISO]
    readings = {spelling: _parse_with_any_clock(values, spelling) for spelling in options}
    fitting = {spelling: times for spelling, times in readings.items() if np.isfinite(times).all()}
    if not fitting:
        furthest = max((np.isfinite(times) for times in readings.values()), key=np.argmin)
        cells.require("time", furthest, "a date in the column's spelling", REMEDY)
    first, *others = fitting.values()
    if rows := [int((other != first).argmax()) for other in others if (other != first).any()]:
        choices = " or ".join(f"--set 'data.date_format={spelling}'" for spelling in fitting)
        date = values[min(rows)].as_py()
        raise cells.fault(min(rows), f"the date {date!r} can be read in more than one way. Choose with {choices}.")
    return first


def spellings(text: str) -> list[str]:
    """The patterns by which this is a date."""
    from pandas.tseries.api import guess_datetime_format

    def fitting(patterns: list[str]) -> list[str]:
        return [each for each in patterns if np.isfinite(_dates(pa.chunked_array([[text]]), each)).all()]

    if text[:4].isdecimal() and fitting([ISO]):
        return [ISO]
    with warnings.catch_warnings(action="ignore"):
        guesses = {guess_datetime_format(text, dayfirst=day_first) for day_first in (False, True)}
    return fitting([day + clock for day, clock in product(DAYS, CLOCKS)]) or sorted(filter(None, guesses))


def _parse_with_any_clock(values: pa.ChunkedArray, spelling: str) -> np.ndarray:
    """Exports omit zero fractions, zero seconds or midnight, so rows may differ in the precision of their time."""
    times = _dates(values, spelling).copy()
    day_pattern = spelling.removesuffix(max(filter(spelling.endswith, CLOCKS), key=len))
    for clock in CLOCKS if day_pattern != ISO and not re.search("%[HIMSfp]", day_pattern) else ():
        if (is_unparsed := np.isnan(times)).any() and day_pattern + clock != spelling:
            times[is_unparsed] = _dates(values.filter(is_unparsed), day_pattern + clock)
    return times


def _dates(values: pa.ChunkedArray, spelling: str) -> np.ndarray:
    """NaN where a value does not fit."""
    for zone in (None, "UTC") if spelling == ISO else ():
        with suppress(pa.ArrowInvalid):  # Ten times as quick as pandas, for the forms that it takes.
            return numbers(values.cast(pa.timestamp("us", zone)))
    import pandas as pd

    texts, codes = distinct(values)
    series = texts.cast(pa.string()).to_pandas()
    try:
        # pandas reads these two words as the moment of reading.
        dates = pd.to_datetime(series.mask(series.isin(["now", "today"])), format=spelling, errors="coerce", utc=True)
    except ValueError as error:
        raise UserError(f"data.date_format is not a pattern such as %d/%m/%Y: {error}") from error
    return numbers(pa.array(dates))[codes]
