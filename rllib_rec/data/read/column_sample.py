"""What a column appears to hold, judged by its name and first values."""

import re
from collections.abc import Callable

from rllib_rec.data.read import names
from rllib_rec.data.read.times import spellings
from rllib_rec.data.read.values import MISSING, is_number, is_time

# From 1995 to 2036, in seconds or their thousandths, millionths or billionths; or a day such as 20240131.
EPOCH_OR_DAY = re.compile(r"([89]|1\d|20)\d{8}(\d{3}){0,3}(\.\d+)?|(19|20)\d\d(0\d|1[012])[0-3]\d")
CLOCK_TIME = re.compile(r"(?i)\d\d?:\d\d(:\d\d(\.\d+)?)?( [AP]M)?")
FORMATTED_NUMBER = re.compile(r"\W*\d[\d\W]*([eE][+-]?\d+)?")


class ColumnSample:
    def __init__(self, label: str, values: list[str], legacy: bool) -> None:
        self.label, self.legacy = label, legacy
        self.field_name = names.plain(label.rpartition(".")[2] or label)
        self.values = [value for value in values if legacy or value.lower() not in MISSING]

    def is_typical(self, predicate: Callable[[str], object]) -> bool:
        """Whether `predicate` holds for most values. The reader then names the row of any other value."""
        match_count = sum(bool(predicate(value)) for value in self.values)
        return match_count == len(self.values) or (not self.legacy and 2 * match_count > len(self.values))

    def holds_numbers(self) -> bool:
        return self.is_typical(is_number if self.legacy else FORMATTED_NUMBER.fullmatch)

    def holds_times(self) -> bool:
        if not self.values or names.OTHER_DATES.search(names.plain(self.label)) or not self.is_typical(is_time):
            return False
        if is_number(first_time := next(filter(is_time, self.values))):
            return not names.ID_NAME.search(self.label) and self.is_typical(EPOCH_OR_DAY.fullmatch)
        return bool(spellings(first_time))

    def holds_clock_times(self) -> bool:
        return bool(self.values) and self.is_typical(CLOCK_TIME.fullmatch)

    def holds_dates_only(self) -> bool:
        """Whether no value is an epoch number or has a time after midnight."""
        return self.holds_times() and not any(re.search(r"\d{9}|[1-9]\d?:|:\d?[1-9]", value) for value in self.values)

    def holds_events(self) -> bool:
        pattern = names.EVENTS if self.legacy else names.EVENTS_AND_STATUSES
        return 2 * sum(pattern.fullmatch(names.plain(value)) is not None for value in self.values) > len(self.values)

    def holds_ids(self) -> bool:
        is_measure = any(number % 1 for number in self._parse_numbers()) or self.holds_ratings() or self._is_context()
        return bool(self.values) and not (is_measure or self.label.startswith(("column ", "Unnamed")))

    def holds_ratings(self) -> bool:
        if self._is_context() or names.ID_NAME.search(self.label) or not self.is_typical(is_number):
            return False
        numbers = self._parse_numbers()
        return 1 < len(set(numbers)) < len(numbers) and max(map(abs, numbers)) <= 10

    def _is_context(self) -> bool:
        """Whether the name is that of an amount, a part of a date or a feature."""
        is_amount = names.is_usual("value", self.field_name) or self.field_name in names.OTHER_NUMBERS
        return is_amount or (not self.legacy and names.CONTEXT_NAME.search(self.label) is not None)

    def _parse_numbers(self) -> list[float]:
        return [float(value.replace(",", ".")) for value in self.values if is_number(value)]
