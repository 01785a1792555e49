"""The items file: titles, genres and whatever else describes an item."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rllib_rec.data.item_features import describe_features
from rllib_rec.data.read import movielens
from rllib_rec.data.read.names import ID_NAME, TOTAL_LABEL, Roles
from rllib_rec.data.read.table import Cells, Positions, Table, present
from rllib_rec.data.read.times import read_times
from rllib_rec.data.read.values import (
    DATE,
    GENRE_MARKS,
    composed,
    is_list,
    is_number,
    match_pattern,
    numbers,
    read_ids,
    without_missing,
    word_lists,
)
from rllib_rec.data.vocabulary import Vocabulary, id_order
from rllib_rec.errors import UserError

ITEM_ROLES = Roles(("item",), ("title", "genres"), {})


def read_items(table: Table, item_column: str | None = None) -> pa.Table:
    """A row for each item: `item`, `title` and `genres` if there are any, and the other columns by their names."""
    roles = _roles(table, item_column)
    positions = {"item": roles["item"]} | {str(at): at for at in range(len(table.sample)) if at != roles["item"]}
    read = table.cells(positions)
    cells = {at: read.columns[key].combine_chunks() for key, at in positions.items()}
    ids, codes = read_ids(read, "item")
    # A row with none of the id, the title and the genres holds units or totals, as does an untitled "Total".
    is_item = np.any([present(cells[at]) for at in roles.values()], axis=0)
    is_item &= ~match_pattern(ids, TOTAL_LABEL)[codes] | (present(cells[roles["title"]]) if "title" in roles else False)
    read.require("item", present(ids)[codes] | ~is_item, "an id", "Fill it in or remove the row.")
    if not len(rows := np.flatnonzero(is_item)):
        raise UserError(f"{table.name} has no item ids.")
    cells, codes = {at: values.take(rows) for at, values in cells.items()}, codes[rows]
    columns = {"item": ids.take(codes)}
    if "title" in roles:
        columns["title"] = composed(cells[roles["title"]].cast(pa.string()))
    if table.header is None and len(cells) == movielens.FIRST_FLAG + len(movielens.FLAGGED_GENRES):
        columns["genres"] = movielens.flagged_genres(list(cells.values()))
    else:
        if "genres" in roles:
            marks = " " if table.label(roles["genres"]).endswith(":token_seq") else GENRE_MARKS
            columns["genres"] = word_lists(cells[roles["genres"]], marks)
        for at, values in cells.items():
            name = table.label(at).split(":token")[0].removesuffix(":float")
            # Queries ignore letter case, and would take `Title` for `title`.
            taken = name.casefold() in ("listed", *map(str.casefold, columns))
            if at == roles["item"] or (at in roles.values() and (taken or table.header is None)):
                continue
            if values.null_count < len(values):
                typed = columns["title"] if at == roles.get("title") else _typed(values, table.label(at))
                columns[f"{name}_{at + 1}" if taken else name] = typed
    if "genres" in columns and not len(columns["genres"].flatten()):
        del columns["genres"]

    items = pa.table(columns)
    first = pc.index_in(items["item"], items["item"]).to_numpy()
    (again,) = np.nonzero(first != np.arange(len(first)))
    for row, here, above in zip(
        again, items.take(again).to_pylist(), items.take(first[again]).to_pylist(), strict=True
    ):
        for name in here:
            if repr(here[name]) != repr(above[name]):
                values = f"{here[name]!r:.60} here but {above[name]!r:.60} above"
                raise read.fault(rows[row], f"item {here['item']!r} is {values}. Keep one.")
    return items.take(np.unique(first))


def catalogue(logged: pa.Table, described: pa.Table, name: str | None) -> pa.Table:
    """The log's items with what is `described` of them. An item that the file lacks has nulls and no genres.

    A file that the user named, as `name`, adds the column `listed` and, if it has features, its items without rows.
    """
    ids = Vocabulary(logged["item"])
    if (ids.indices(described["item"]) < 0).all():
        if name is None:
            return logged
        raise UserError(
            f"{name} names none of the log's items: it has ids such as {described['item'][0].as_py()!r}, and the log "
            f"has ids such as {ids.ids[0].as_py()!r}. Give the log's own file with --set data.items=FILE."
        )
    if name is not None and describe_features(described)["features"]:
        ids = ids.extended(described["item"].take(id_order(described["item"])))
    rows = pc.index_in(ids.ids, described["item"])
    items = described.take(rows).set_column(0, "item", ids.ids)
    if "genres" in items.column_names:
        items = items.set_column(items.column_names.index("genres"), "genres", items["genres"].fill_null([]))
    return (items if name is None else items.append_column("listed", rows.is_valid())).combine_chunks()


def _roles(table: Table, item_column: str | None) -> Positions:
    if table.header is None:
        width = len(table.sample)
        if width == movielens.FIRST_FLAG + len(movielens.FLAGGED_GENRES):
            return {"item": 0, "title": 1}
        words = [at for at in range(1, width) if not all(map(is_number, table.sample[at]))] or [1]
        if width < 2 or len(words) > 2:
            raise UserError(f"{table.name} needs a header that names its columns, with `item` for the id. Add one.")
        return dict(zip(("item", "title", "genres"), [0, *words], strict=False))
    found = {role: ITEM_ROLES.matches(role, table.header) for role in ("item", "title", "genres")}
    if item_column:
        found["item"] = Roles((), (), {"item": item_column}).matches("item", table.header) or found["item"]
    if len(found["item"]) != 1:
        raise UserError(
            f"{table.name} needs one item column, and its columns are: {', '.join(table.header)[:400]}. "
            "Name the one with the ids `item`."
        )
    return {role: columns[0] for role, columns in found.items() if columns}


def _parse_dates(texts: pa.Array) -> pa.Array | None:
    """Return None unless all values are dates that can be read in only one way."""
    distinct_texts = texts.unique().drop_null()
    if len(distinct_texts) and match_pattern(distinct_texts, DATE).all():
        with suppress(UserError):
            seconds = read_times(Cells({"time": pa.chunked_array([distinct_texts])}, str), None)
            return pa.array(np.rint(seconds * 1e6).astype("datetime64[us]")).take(pc.index_in(texts, distinct_texts))
    return None


def find_mixed_columns(items: pa.Table) -> dict[str, str]:
    """Map each text column that is mostly numbers to its first value that is not one."""
    examples = {}
    for name in items.column_names:
        if pa.types.is_string(items[name].type) and name not in ("item", "title") and not ID_NAME.search(name):
            texts = without_missing(items[name]).drop_null()
            if 0 < np.count_nonzero(is_text := ~np.isfinite(numbers(texts))) < len(texts) / 2:
                examples[name] = texts[int(is_text.argmax())].as_py()
    return examples


def _typed(values: pa.Array, name: str) -> pa.Array:
    """Text that is all numbers, dates or lists becomes those, so that it can be filtered and learned from."""
    if pa.types.is_string(values.type):
        known = without_missing(values)
        is_code = pc.match_substring_regex(known, r"^0\d").true_count
        if not is_code and np.isfinite(floats := numbers(known)).sum() == len(known) - known.null_count:
            for kind in (pa.int64(), pa.bool_()):
                with suppress(pa.ArrowInvalid):
                    return known.cast(kind)
            return pa.array(floats, from_pandas=True)
        with suppress(pa.ArrowInvalid):
            return known.cast(pa.timestamp("us"))
        if (dates := _parse_dates(known)) is not None:
            return dates
        if name.endswith("_seq"):
            values = word_lists(values, " ")
        elif pc.match_substring_regex(known, r"(?s)^\[.*\]$").false_count == 0:
            values = word_lists(values, "," if pc.match_substring(values, ",").true_count else r"\s")
        elif pc.match_substring(values, "|").true_count:
            values = word_lists(values, r"\|")
        else:
            return composed(values)
    if is_list(values.type) and pa.types.is_string(values.type.value_type):
        with suppress(pa.ArrowInvalid):
            floats = values.cast(pa.list_(pa.float64()))
            return floats if (numbers(floats.flatten()) % 1).any() else values
    return values.cast(pa.timestamp("us")) if pa.types.is_date(values.type) else values
