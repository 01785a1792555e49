"""The columns of an items table as a sparse matrix, items by features.

`describe_features` is fitted once and can be stored as JSON; `encode_features` then encodes any items alike.
Each column, or vector, gives an item a part of about unit length, or zeros where its value is missing.
"""

import re
from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from rllib_rec.data.read.names import ID_NAME
from rllib_rec.data.read.values import GENRE_MARKS, is_list, numbers, word_lists
from rllib_rec.errors import UserError

Description = dict[str, Any]
"""`features`: a list of parts, each with `kind`, `columns` and what was fitted. `left_out`: reasons by column."""

NOT_FEATURES = ("item", "title", "listed")
KNOTS = 8
MAX_VALUES = 20_000
SMALLEST_SHARED = 0.1
LONGEST_CATEGORY = 100
SHORTEST_VECTOR = 3


def describe_features(items: pa.Table) -> Description:
    names = [name for name in items.column_names if name not in NOT_FEATURES and not _is_copy(items, name)]
    vectors = _numbered(items, names)
    parts, left_out = [_fit_vector(items, columns) for columns in vectors], {}
    for name in names:
        if not any(name in columns for columns in vectors):
            part = _fit(items, name)
            if isinstance(part, str):
                left_out[name] = part
            else:
                parts.append(part)
    return {"features": parts, "left_out": left_out}


def encode_features(description: Description, items: pa.Table) -> scipy.sparse.csr_matrix:
    """float32, a row for each of `items`. A column that they lack, or a category that is new, adds nothing."""
    for part in description["features"]:
        for name in set(part["columns"]) - set(items.column_names):
            items = items.append_column(name, pa.nulls(len(items), pa.string()))
    encoders = {"category": _encode_category, "number": _encode_number, "vector": _encode_vector}
    blocks = [encoders[part["kind"]](part, items) for part in description["features"]]
    return scipy.sparse.hstack([scipy.sparse.csr_matrix((len(items), 0)), *blocks], "csr", np.float32)


def feature_columns(description: Description) -> list[str]:
    """The names to show: a vector in numbered columns is `first..last`."""
    return ["..".join(dict.fromkeys([part["columns"][0], part["columns"][-1]])) for part in description["features"]]


def _is_copy(items: pa.Table, name: str) -> bool:
    """Reading keeps the columns that `title` and `genres` were taken from."""
    if "title" in items.column_names and items[name].equals(items["title"]):
        return True
    genres = name != "genres" and "genres" in items.column_names
    return genres and word_lists(items[name], GENRE_MARKS).equals(word_lists(items["genres"]))


def _numbered(items: pa.Table, names: list[str]) -> list[list[str]]:
    """Columns of fractions that are named alike but for a last number, such as `emb_0` and `emb_1`."""
    groups = defaultdict(list)
    for name in names:
        if (match := re.fullmatch(r"(.*?)\d+", name)) and _is_numeric(items[name].type):
            groups[match[1]].append(name)
    long = [group for group in groups.values() if len(group) >= SHORTEST_VECTOR]
    return [group for group in long if (np.nan_to_num(_vectors(items, group, len(group))) % 1).any()]


def _fit(items: pa.Table, name: str) -> Description | str:
    """A part of the description, or the reason for having none."""
    column, is_id = items[name].combine_chunks(), ID_NAME.search(name)
    if is_list(column.type) and pa.types.is_floating(column.type.value_type) and len(column.flatten()):
        return _fit_vector(items, [name])
    if _is_numeric(column.type) and not is_id:
        values = numbers(column)
        values = values[np.isfinite(values)]
        if len(np.unique(values)) < 2:
            return "one value"
        knots = np.unique(np.quantile(values, np.linspace(0, 1, KNOTS), method="nearest"))
        return {"kind": "number", "columns": [name], "knots": knots.tolist()}
    words = word_lists(column)
    counts = words.flatten().value_counts()
    values, counts = counts.field("values"), counts.field("counts").to_numpy()
    if len(values) == 0 or counts.min() == len(items):
        return "one value"
    if pc.mean(pc.utf8_length(words.flatten())).as_py() > LONGEST_CATEGORY:
        return "free text"
    if counts[counts > 1].sum() <= SMALLEST_SHARED * counts.sum():
        return "ids" if is_id else "free text or one-off values"
    commonest = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts > 1), MAX_VALUES)]
    return {"kind": "category", "columns": [name], "values": sorted(values.take(commonest).to_pylist())}


def _fit_vector(items: pa.Table, columns: list[str]) -> Description:
    width = len(columns) if columns[1:] else pc.max(pc.list_value_length(items[columns[0]])).as_py()
    vectors = np.ma.masked_invalid(_vectors(items, columns, width))
    scale = float(np.sqrt(vectors.var(axis=0).filled(0).sum())) or 1.0
    return {"kind": "vector", "columns": columns, "mean": vectors.mean(axis=0).filled(0).tolist(), "scale": scale}


def _encode_category(part: Description, items: pa.Table) -> scipy.sparse.csr_matrix:
    words = word_lists(items[part["columns"][0]])
    places = pc.index_in(words.flatten(), pa.array(part["values"], pa.string())).fill_null(-1).to_numpy()
    rows, places = words.value_parent_indices().to_numpy()[places >= 0], places[places >= 0]
    flags = scipy.sparse.csr_matrix((np.ones(len(rows)), (rows, places)), (len(items), len(part["values"])))
    counts = np.diff(flags.indptr)
    flags.data = 1 / np.sqrt(counts.repeat(counts))
    return flags


def _encode_number(part: Description, items: pa.Table) -> scipy.sparse.csr_matrix:
    """A number is shared between the two quantiles round it, so that skew and outliers do no harm."""
    values, knots = numbers(items[part["columns"][0]].combine_chunks()), part["knots"]
    place = np.interp(values, knots, np.arange(len(knots)))
    return scipy.sparse.csr_matrix(np.nan_to_num(1 - np.abs(place[:, None] - np.arange(len(knots)))).clip(0))


def _encode_vector(part: Description, items: pa.Table) -> scipy.sparse.csr_matrix:
    vectors = (_vectors(items, part["columns"], len(part["mean"])) - np.float32(part["mean"])) / part["scale"]
    return scipy.sparse.csr_matrix(np.nan_to_num(vectors, copy=False, posinf=0, neginf=0))


def _vectors(items: pa.Table, columns: list[str], width: int) -> np.ndarray:
    """NaN where a value is missing."""
    if columns[1:]:
        return np.stack([numbers(items[name].combine_chunks()).astype(np.float32) for name in columns], axis=1)
    lists = items[columns[0]].combine_chunks()
    lists = lists if is_list(lists.type) else word_lists(lists, GENRE_MARKS)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    if len(misfits := np.setdiff1d(lengths, [0, width])):
        raise UserError(f"The items' {columns[0]} has vectors of {width} and of {misfits[0]} numbers. Use one length.")
    vectors = np.full((len(items), width), np.nan, np.float32)
    vectors[lengths > 0] = numbers(lists.flatten()).reshape(-1, width)
    return vectors


def _is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_timestamp(kind)
