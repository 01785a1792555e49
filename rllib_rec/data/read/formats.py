"""Open any supported file, or a table in memory, as a `Table`."""

import re
from pathlib import Path
from typing import Any

import pyarrow as pa

from rllib_rec.config.data import Data
from rllib_rec.data.read.delimited import delimited_table
from rllib_rec.data.read.files import File, get_only_member, text_blocks
from rllib_rec.data.read.json_lines import json_table
from rllib_rec.data.read.names import Roles
from rllib_rec.data.read.parquet import parquet_parts, parquet_table
from rllib_rec.data.read.spreadsheet import open_spreadsheet
from rllib_rec.data.read.table import SAMPLE_ROWS, Table
from rllib_rec.data.read.values import simple
from rllib_rec.errors import UserError

HEAD_CHARACTERS = 1 << 16


def open_table(file: File, settings: Data, roles: Roles) -> Table:
    name = file.name.lower()
    if isinstance(file, Path) and (parts := parquet_parts(file)):
        return parquet_table(file, parts, roles)
    if isinstance(file, Path) and name.endswith(".zip"):
        return open_table(get_only_member(file), settings, roles)
    if name.endswith((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")):
        return open_spreadsheet(file, settings.sheets, roles)
    if re.search(r"\.(tar(\.\w+)?|tgz|7z|rar|parquet(\.\w+)?)$", name):
        raise UserError(f"{file} is an archive, or is inside one. Extract it and give the path of the file itself.")
    head = next(text_blocks(file, settings.encoding, HEAD_CHARACTERS), "")
    if not head.strip():
        raise UserError(f"{file} is empty. It needs rows with {' and '.join(roles.required)}.")
    if "\0" in head[:2]:
        raise UserError(f"{file} is not {settings.encoding} text. Try --set data.encoding=utf-16-le.")
    if re.search(r"\.(nd)?jsonl?(\.(gz|bz2|xz|zstd?))?$", name) or re.match(r'[\s\[]*\{\s*"', head):
        return json_table(file, head, settings.encoding, roles)
    return delimited_table(file, head, settings, roles)


def frame_table(frame: Any, name: str = "The DataFrame") -> Table:
    """A pandas DataFrame, or anything that Arrow takes as a table."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        if not hasattr(frame, "__arrow_c_stream__") or isinstance(frame, pd.Series):
            raise UserError(f"The data is a {type(frame).__name__}. Give a path, a DataFrame or an Arrow table.")
        frame = pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype)
    if any(frame.index.names) and not any(name in frame.columns for name in frame.index.names):
        frame = frame.reset_index()

    def column(values: pd.Series) -> pa.ChunkedArray:
        try:
            return simple(pa.table({"": pa.array(values, from_pandas=True)})[0])
        except pa.ArrowException, OverflowError:  # Values of several types.
            return pa.chunked_array([values.map(str, na_action="ignore").astype(object)], pa.string())

    unnamed = list(frame.columns) == list(range(frame.shape[1]))
    header = None if unnamed else [str(name) for name in frame.columns]
    sample = [[str(value) for value in values.dropna()] for _, values in frame.head(SAMPLE_ROWS).items()]
    return Table(name, "DataFrame", header, sample, len(frame), lambda ats: [column(frame.iloc[:, at]) for at in ats])
