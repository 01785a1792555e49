"""One separator's way of cutting lines, for a glance at the first of them and to find a bad row's line."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rllib_rec.data.read.files import lines_of


class Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    separator: str

    @property
    def delimiter(self) -> str:
        """A control character stands in for a separator of more than one byte, which is used without quotes."""
        return self.separator if len(self.separator.encode()) == 1 else "\x1f"

    @property
    def quote(self) -> str:
        return '"' if self.delimiter == self.separator else ""

    def standardise(self, text: str) -> str:
        """Whole lines as strict CSV."""
        mark, changes = re.escape(self.delimiter), []
        if mark == r"\ " and (text[0] == " " or any(gap in text for gap in ("\t", "  ", " \n", "\n "))):
            changes += [(r"[ \t]+", " "), ("(?m)^ | $", "")]
        if self.quote and '"' in text:
            # Padding before a quote; and a value that only begins with a quotation, as in `"Weird Al" live`.
            changes += [
                (f'{mark}  +"', self.delimiter + ' "'),
                (f'(^|[{mark}\n])"([^"{mark}\n]+)"( *[^ "{mark}\n])', r"\1\2\3"),
            ]
        for pattern, replacement in changes:
            text = pc.replace_substring_regex(pa.scalar(text), pattern, replacement).as_py()
        return text.replace(self.separator, self.delimiter)

    def rows(self, blocks: Iterable[str]) -> Iterator[Row]:
        """Up to the first field that is too long for the csv module."""
        lines, line = lines_of(map(self.standardise, blocks)), 0
        reader = csv.reader(
            lines, delimiter=self.delimiter, quotechar=self.quote or None, skipinitialspace=self.delimiter != " "
        )
        with suppress(csv.Error):
            for cells in reader:
                yield Row(line + 1, line := reader.line_num, [cell.strip() for cell in cells])
