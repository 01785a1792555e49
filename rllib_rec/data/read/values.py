"""Ids, numbers and lists, from however they were written."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rllib_rec.data.read.table import Cells, present
from rllib_rec.data.vocabulary import WHOLE_FLOAT

NUMBER = r"^[+-]?([0-9]+([.,][0-9]+)?|\.[0-9]+)([eE][+-]?[0-9]+)?$"
THOUSANDS_OR_DECIMALS = r"^[+-]?[1-9][0-9]{0,2},[0-9]{3}$"
SPELLINGS = [("(?i)^(true|yes)$", "1"), ("(?i)^(false|no)$", "0"), (r"^(-?)\p{Sc}\p{Zs}?|\p{Zs}?\p{Sc}$", r"\1")]
# Marks between thousands, where they can be nothing else.
THOUSANDS = [
    (r"^-?\d{1,3}(,\d{3})+(\.\d+|,\d{3})$", ","),
    (r"^-?\d{1,3}(\.\d{3})+,\d+$", r"\."),
    (r"^-?\d{1,3}(\p{Zs}\d{3})+([.,]\d+)?$", r"\p{Zs}"),
]
POINT_THOUSANDS = r"^-?[1-9]\d{0,2}(\.\d{3})+$"
NEGATIVE_AMOUNT = r"^\D*[-\x{2212}(].*[1-9]|[1-9].*-$"
# What a spreadsheet makes of a long number, such as a barcode.
ROUNDED_ID = r"(?i)^\d([.,]\d+)?e\+\d\d$"
# A JSON array or object, impressions with their labels as in `N7-1 N9-0`, or five or more numbered ids.
LIST_OF_IDS = r"^\[.*\]$|^\{\W\w+\W:|^\S+\d-[01]( \S+\d-[01])+$|^[\w-]*\d([ |,;]+[\w-]*\d){4,}$"
DATE = r"^(\d{1,4}[-/. ]\w{1,9}[-/. ]\d{2}|\d{4}[-/.]\d|[A-Za-z]{3,9} \d{1,2},? \d{4})"
SMALLEST_EPOCH = 1e7
MISSING = ["na", "n/a", "#n/a", "#div/0!", "#value!", "#ref!", "<na>", "nan", "null", "none", "\\n", "-"]
NOBODY = ["anonymous", "guest", "unknown", "undefined", "(not set)"]
GENRE_MARKS = "[|,;]"
NO_GENRE = "(no genres listed)"


def is_number(text: str) -> bool:
    return re.match(NUMBER, text) is not None


def is_time(text: str) -> bool:
    if is_number(text):
        return float(text.replace(",", ".")) >= SMALLEST_EPOCH
    return re.match(DATE, text) is not None


def distinct(values: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The values that differ, null among them, and which of them each row has."""
    if pa.types.is_signed_integer(values.type) and len(values) and not values.null_count:
        # Most ids are small numbers, for which a table is several times as quick as a hash.
        integers = values.to_numpy()
        if integers.min() >= 0 and integers.max() < len(values):
            used = np.zeros(len(values), bool)
            used[integers] = True
            return pa.array(np.flatnonzero(used)), (used.cumsum(dtype=np.int32) - 1)[integers]
    encoded = pa.chunked_array([values] if isinstance(values, pa.Array) else values).dictionary_encode("encode")
    dictionary = encoded.chunks[-1].dictionary if len(values) else pa.array([], values.type)
    return dictionary, pa.chunked_array([chunk.indices for chunk in encoded.chunks], pa.int32()).to_numpy()


def read_ids(cells: Cells, role: str, verbatim: bool = False, legacy: bool = False) -> tuple[pa.Array, np.ndarray]:
    """Ids as text, null for none, and which of them each row has. Two of them may be the same.

    Unless `verbatim`, 7.0 is 7, and a word such as NA among ids that all have digits is no id.
    Unless `legacy`, rounded numbers and lists in text are rejected.
    """
    if is_list(cells.columns[role].type):
        raise cells.fault(0, f"the {role} is a list. Give each {role} a row of its own.")
    ids, codes = distinct(_as_integers(cells.columns[role]))
    if pa.types.is_floating(ids.type):
        # A gap in a column of integers makes pandas store them all as floats.
        known, floats = present(ids), np.nan_to_num(ids.to_numpy(zero_copy_only=False))
        exact = (floats == np.rint(floats)) & (np.abs(floats) < 2.0 ** (np.finfo(floats.dtype).nmant + 1))
        cells.require(role, exact[codes], "an exact whole number", "Store ids as text or as integers.")
        ids = pa.array(floats.astype(np.int64), mask=~known)
    ids = composed(ids.cast(pa.string()))
    if (has_line_break := match_pattern(ids, "\n")).any():
        cells.require(role, ~has_line_break[codes], "on one line", "Remove the line break or the stray double quote.")
    if not legacy:
        is_rounded, is_id_list = (match_pattern(ids, pattern) for pattern in (ROUNDED_ID, LIST_OF_IDS))
        if is_rounded.any():
            hint = "A spreadsheet has rounded it: export the column again as text."
            cells.require(role, ~is_rounded[codes], "an exact id", hint)
        if role == "item" and 2 * is_id_list.sum() > len(ids):
            cells.require(role, ~is_id_list[codes], "one id but a list", "Give each item of the list a row of its own.")
    if verbatim:
        return ids, codes
    nobody = pc.is_in(pc.ascii_lower(ids), pa.array(MISSING + NOBODY))
    if nobody.true_count and pc.all(pc.match_substring_regex(ids.filter(pc.invert(nobody)), r"\d")).as_py():
        ids = pc.if_else(nobody, None, ids)
    return pc.replace_substring_regex(ids, WHOLE_FLOAT, r"\1"), codes


def match_pattern(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def find_negative_amounts(values: pa.ChunkedArray) -> np.ndarray:
    """Text may also mark a negative amount as accounting software does: `(5.00)` or `5.00-`."""
    if not pa.types.is_string(values.type):
        return numbers(values) < 0
    texts, codes = distinct(values)
    return (match_pattern(texts, NEGATIVE_AMOUNT) & ~(numbers(texts) >= 0))[codes]


def _as_integers(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """If they are text that loses nothing by it, as 007 would."""
    if pa.types.is_string(values.type) and pc.all(pc.ascii_is_decimal(values)).as_py():
        is_padded = pc.and_not(pc.starts_with(values, "0"), pc.equal(values, "0"))
        if not pc.any(is_padded).as_py() and pc.max(pc.binary_length(values)).as_py() < 19:
            return values.cast(pa.int64())
    return values


def read_numbers(cells: Cells, role: str, blank: float | None, legacy: bool = False) -> np.ndarray:
    """float32. A missing one is `blank`, or an error if that is None."""
    values = cells.columns[role]
    with np.errstate(over="ignore"):
        floats = numbers(values, legacy).astype(np.float32)
    is_valid = np.isfinite(floats)
    if blank is not None and not is_valid.all():
        floats[is_blank := ~present(without_missing(values))] = blank
        is_valid |= is_blank
    remedy = f"Correct or remove the row, or go without with --set data.columns.{role}=none."
    cells.require(role, is_valid, "a plain number, such as 4.5 or 1200", remedy)
    return floats


def without_missing(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Null in place of words such as NA."""
    if not pa.types.is_string(values.type):
        return values
    return pc.if_else(pc.is_in(pc.ascii_lower(values), pa.array(MISSING)), None, values)


def numbers(values: pa.Array | pa.ChunkedArray, legacy: bool = False) -> np.ndarray:
    """NaN where a value is not a number. Prices and decimal commas are read, true is 1, and dates are seconds."""
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return numbers(values.cast(pa.timestamp("us"), safe=False).cast(pa.int64())) / 1e6
    if pa.types.is_temporal(values.type):
        values = values.cast(pa.int64() if values.type.bit_width == 64 else pa.int32())
    if is_list(values.type):
        return np.full(len(values), np.nan)
    try:
        return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        text, codes = distinct(values.cast(pa.string()))
    for pattern, plain in SPELLINGS:
        text = pc.replace_substring_regex(text, pattern, plain)
    # Beside a decimal comma, 2.500 is 2500.
    has_decimal_commas = not legacy and match_pattern(text, r"^[^,]*\d,(\d\d?|\d{4,})$").any()
    for grouped, marks in THOUSANDS + [(POINT_THOUSANDS, r"\.")] * int(has_decimal_commas):
        text = pc.if_else(pc.match_substring_regex(text, grouped), pc.replace_substring_regex(text, marks, ""), text)
    clear = pc.and_not(pc.match_substring_regex(text, NUMBER), pc.match_substring_regex(text, THOUSANDS_OR_DECIMALS))
    return numbers(pc.if_else(clear, pc.replace_substring(text, ",", "."), None))[codes]


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def word_lists(values: pa.Array | pa.ChunkedArray, marks: str | None = None) -> pa.ListArray:
    """Each value as a list of text, which is empty for a missing one. Text is cut at the pattern `marks`."""
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    if not is_list(values.type):
        text = values.cast(pa.string())
        values = pc.split_pattern_regex(text, marks) if marks else pa.FixedSizeListArray.from_arrays(text, 1)
    words = composed(pc.utf8_trim(values.flatten().cast(pa.string()), " []'\""))
    kept = pc.invert(pc.is_in(words.fill_null(""), pa.array(["", NO_GENRE]))).to_numpy(zero_copy_only=False)
    owners = np.arange(len(values)).repeat(pc.list_value_length(values).fill_null(0).to_numpy())[kept]
    offsets = np.searchsorted(owners, np.arange(len(values) + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, words.filter(kept))


def composed(texts: pa.Array) -> pa.Array:
    """An accent is the same whether it is stored in its letter or after it."""
    if pc.string_is_ascii(texts).false_count == 0:
        return texts
    return pa.array([text and unicodedata.normalize("NFC", text) for text in texts.to_pylist()], pa.string())


def simple(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Numbers, times and lists as they are, and all else as text."""
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if pa.types.is_primitive(values.type):
        return values
    try:
        if is_list(values.type):
            return values.cast(pa.list_(pa.float32() if pa.types.is_floating(values.type.value_type) else pa.string()))
        if not isinstance(values.type, pa.UuidType):
            return values.cast(pa.string())
    except pa.ArrowException:
        pass
    return pa.chunked_array([[None if value is None else str(value) for value in values.to_pylist()]], pa.string())
