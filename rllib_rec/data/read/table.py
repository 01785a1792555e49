"""What every format is read into: a table that can be glanced at before its columns are read."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rllib_rec.data.vocabulary import PADDING
from rllib_rec.errors import UserError

SAMPLE_ROWS = 200

Positions = dict[str, int]
"""The column, from 0, that plays each role, such as `user`."""


@dataclass(frozen=True)
class Cells:
    columns: dict[str, pa.ChunkedArray]
    """By role. Text is trimmed, and null where it was blank."""
    place: Callable[[int], str]

    def get_text(self, role: str, index: int) -> str:
        return str(self.columns[role][index].as_py())[:60]

    def filter_rows(self, mask: np.ndarray) -> Cells:
        if mask.all():
            return self
        columns, locate = {role: values.filter(mask) for role, values in self.columns.items()}, self.place
        return Cells(columns, lambda index: locate(int(np.flatnonzero(mask)[index])))

    def fault(self, row: int, problem: str) -> UserError:
        return UserError(f"{self.place(row)}: {problem}")

    def require(self, role: str, good: np.ndarray, expected: str, remedy: str) -> None:
        """Name the first row whose value is not good."""
        if not good.all():
            row = int(good.argmin())
            found = (
                f"{self.get_text(role, row)!r} is not {expected}" if self.columns[role][row].is_valid else "is missing"
            )
            raise self.fault(row, f"the {role} {found}. {remedy}")


@dataclass(frozen=True)
class Table:
    name: str
    format: str
    header: list[str] | None
    sample: list[list[str]]
    """The first values of each column, as text, without the blanks."""
    rows: int
    """An estimate, for a text file."""
    read: Callable[[list[int]], list[pa.ChunkedArray]]
    place: Callable[[int], str] = lambda row: f"row {row + 1}"
    """Where a row of `read` is. It may be slow, as only an error asks."""

    def label(self, column: int) -> str:
        return self.header[column] if self.header and self.header[column] else f"column {column + 1}"

    def cells(self, positions: Positions) -> Cells:
        """Every row that is not empty."""
        raw = self.read(list(positions.values()))
        columns = {role: tidy_text(raw.pop(0)) for role in positions}
        filled = np.any([present(values) for values in columns.values()], axis=0)
        if not filled.any():
            raise UserError(f"{self.name} has no rows of data.")
        return Cells(columns, lambda row: f"{self.name}, {self.place(row)}").filter_rows(filled)


def present(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return ~values.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)


def tidy_text(values: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pa.types.is_string(values.type):
        return values
    return pa.chunked_array(map(_trimmed, values.chunks), values.type)


def _trimmed(text: pa.Array) -> pa.Array:
    is_ascii = not pc.string_is_ascii(text).false_count
    trimmed = pc.ascii_trim(text, " \t\r\n\0") if is_ascii else pc.utf8_trim(text, PADDING)
    if (blank := pc.equal(trimmed, "")).true_count:
        return pc.if_else(blank, None, trimmed)
    return text if text.equals(trimmed) else trimmed  # The copy would double the memory.


def sample_of(columns: list[pa.ChunkedArray]) -> list[list[str]]:
    return [[text for value in values[:SAMPLE_ROWS].drop_null() if (text := str(value))] for values in columns]
