"""Write tables as CSV, JSON or Parquet."""

import contextlib
import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from rllib_rec.config.evaluation import METRICS
from rllib_rec.errors import UserError
from rllib_rec.runs.folder import Folder
from rllib_rec.runs.queries import is_metric


def cell_text(value: object, column: str) -> str:
    """A value as people read it. Figures keep four decimals so that they line up."""
    if not isinstance(value, float):
        return "" if value is None or value is pd.NA else str(value)
    if math.isnan(value):
        return ""
    if column == "seconds":
        return f"{value:.1f}"
    if column.startswith((*METRICS, "score")) or is_metric(column):
        return f"{value:.4f}"
    # Four significant digits, but never fewer than the integer part has.
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e16 else f"{value:.4g}"


def convert_to_arrow(table: pd.DataFrame) -> pa.Table:
    """Takes the values of a query's result too, whose maps may have keys that are not text."""
    columns = []
    for name, column in table.items():
        try:
            columns.append(pa.array(column.map(_convert_cell) if column.dtype == object else column))
        except pa.ArrowException as error:
            raise UserError(f"Cannot write the column {name} ({error}): cast it to text in --sql.") from None
    return pa.table(columns, names=list(map(str, table.columns)))


def _convert_cell(value: Any) -> Any:
    match value:
        case dict():
            return {str(key): _convert_cell(member) for key, member in value.items()}
        case list() | np.ndarray():
            return list(map(_convert_cell, value))
        case bytes() | bytearray():
            return value.decode(errors="backslashreplace")
        case UUID():
            return str(value)
    return value


def spreadsheet_safe(table: pa.Table) -> pa.Table:
    """Lists become JSON. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    names = _guarded(pa.array(table.column_names, pa.string())).to_pylist()
    return pa.table([_guarded(_flat(column)) for column in table.columns], names=names)


def _flat(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        return _flat(column.cast(column.type.value_type))
    if not pa.types.is_nested(column.type):
        return column
    cells = [None if cell is None else json.dumps(cell, default=str, ensure_ascii=False) for cell in column.to_pylist()]
    return pa.chunked_array([cells], pa.string())


def _guarded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    # Text that already looks guarded gets another apostrophe, so that distinct values stay distinct.
    formula = pc.match_substring_regex(column, r"^'*(\s*[=+\-@]|[\t\r])")
    if not pc.any(formula).as_py():
        return column
    formula = pc.and_not(formula, pc.match_substring_regex(column, r"^[+-]?[0-9]*\.?[0-9]*$"))  # Not a number.
    return pc.if_else(formula, pc.utf8_replace_slice(column, 0, 0, "'"), column)


def write_tables(tables: Iterable[pa.Table], file: BinaryIO, kind: str) -> None:
    """Write tables of one schema as one `csv`, `json` or `parquet` file, holding one table at a time."""
    if kind == "json":
        file.write(b"[")
        for number, table in enumerate(table for table in tables if len(table)):
            records = table.to_pandas().to_json(orient="records", double_precision=15, force_ascii=False)
            file.write(b"," * bool(number) + records[1:-1].encode())
        file.write(b"]\n")
        return
    with contextlib.ExitStack() as stack:
        writer = None
        for table in tables if kind == "parquet" else map(spreadsheet_safe, tables):
            if writer is None:
                opener = pyarrow.parquet.ParquetWriter if kind == "parquet" else _csv_writer
                writer = stack.enter_context(opener(file, table.schema))
            writer.write_table(table)


def _csv_writer(file: BinaryIO, schema: pa.Schema) -> pyarrow.csv.CSVWriter:
    return pyarrow.csv.CSVWriter(file, schema, write_options=pyarrow.csv.WriteOptions(quoting_style="needed"))


def save_tables(tables: Iterable[pa.Table], path: str | Path) -> None:
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in ("csv", "json", "parquet"):
        raise UserError(f"Cannot tell what to write to {path}: end its name in .csv, .json or .parquet.")
    if (target := Folder.at(path)).exists():
        raise UserError(f"{target} already exists and is left as it is: choose another --out.")
    with target.parent.writing(Path(target.path).name) as file:
        write_tables(tables, file, kind)
