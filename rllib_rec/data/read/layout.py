"""Find the separator, the header and the first row of a delimited file from its first lines.

DuckDB's own guess is not used: given one row that is too long, it passes over all the rows above it in silence.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from rllib_rec.data.read.dialect import Dialect, Row
from rllib_rec.data.read.names import Roles
from rllib_rec.data.read.table import SAMPLE_ROWS
from rllib_rec.data.read.values import is_number, is_time

SEPARATORS = ("::", "\t", ";", ",", "|", " ")
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
TITLE_ROWS = 30


@dataclass(frozen=True)
class Layout:
    header: list[str] | None
    skip: int
    """Lines above the first row of data."""
    width: int
    rows: list[list[str]]
    evidence: tuple[bool, bool, int]
    """For this separator: a known header, rows of one width, and how many cells are numbers."""

    def get_sample(self) -> list[list[str]]:
        return [[cells[index] for cells in self.rows if cells[index]] for index in range(self.width)]


def find_layout(head: str, separator: str | None, roles: Roles) -> tuple[Dialect, Layout] | None:
    """None if no separator makes two columns."""
    separators = [SEPARATOR_NAMES.get(separator.lower(), separator)] if separator else SEPARATORS
    candidates = [
        (dialect, layout)
        for dialect in map(Dialect, separators)
        if dialect.separator in head and (layout := find_header(dialect.rows([head]), roles, dialect.separator == " "))
    ]
    return max(candidates, key=lambda candidate: candidate[1].evidence, default=None)


def find_header(all_rows: Iterable[Row], roles: Roles, split_at_spaces: bool = False) -> Layout | None:
    """Return None if the rows are not a table."""
    filled = list(islice((row for row in all_rows if any(row.cells)), SAMPLE_ROWS))
    rows = [row.cells for row in filled]
    # Counted from the end, so that a tie between titles and data goes to the data.
    widths = Counter(len(cells) for cells in reversed(rows) if len(cells) > 1)
    if not widths:
        return None
    width, regular = widths.most_common(1)[0]
    # Between spaces, a title such as `ratings by user and item` differs from a header only in width.
    known = [roles.is_header(cells) and (not split_at_spaces or len(cells) == width) for cells in rows[:TITLE_ROWS]]
    top = known.index(True) if any(known) else next((at for at, row in enumerate(rows) if not _is_title(row, width)), 0)
    if not any(known) and (top > TITLE_ROWS or 2 * regular < len(rows) - top):
        return None

    first, *below = rows[top:]
    under = zip(*(cells for cells in below if len(cells) == len(first)), strict=True)
    columns = list(zip(first, under, strict=False))
    header = None
    if any(known) or _is_unknown_header(first, columns, roles):
        # The header's width counts, unless it differs from the rows' only by separators at the end.
        width = len(first) if any(any(cells[min(len(first), width) :]) for cells in rows[top:]) else width
        header = (first + [""] * width)[:width]
    top += header is not None or _numbers_the_columns(first, columns)
    body = [cells for cells in rows[top:] if len(cells) == width]
    evidence = any(known), len(body) >= 0.6 * (len(rows) - 1), sum(is_number(cell) for row in body for cell in row)
    return Layout(header, filled[top - 1].last_line if top else 0, width, body, evidence)


def _is_title(cells: list[str], width: int) -> bool:
    """A line with a number or a likely id in it may be a broken row, so it is never passed over."""
    if cells[0] == "#" or cells[0].startswith(("# ", "sep=")):
        return True
    if any(map(is_number, cells)) or re.fullmatch(r"[\w-]*\d[\w-]*", cells[0]):
        return False
    return len(cells) != width or sum(map(bool, cells)) == 1


def _is_unknown_header(first: list[str], columns: list[tuple[str, tuple[str, ...]]], roles: Roles) -> bool:
    """Words above a column of numbers or dates, or a name that is known."""
    return not any(is_number(cell) or is_time(cell) for cell in first) and (
        any(roles.matches(role, first) for role in roles.required + roles.optional)
        or any(name and all(is_number(cell) or is_time(cell) for cell in cells) for name, cells in columns)
    )


def _numbers_the_columns(first: list[str], columns: list[tuple[str, tuple[str, ...]]]) -> bool:
    """pandas writes 0,1,2,3 above unnamed columns. It is told from a row by a column of text or times below."""
    return first == [str(place) for place in range(len(first))] and any(
        all(cell and (is_time(cell) or not is_number(cell)) for cell in cells) for _, cells in columns
    )
