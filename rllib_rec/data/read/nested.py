"""Flatten nested Arrow records: a struct field becomes the column `parent.field`, and one list becomes rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rllib_rec.data.events import offsets_of
from rllib_rec.data.read.names import Roles
from rllib_rec.data.read.table import Table, sample_of
from rllib_rec.data.read.values import is_list, simple
from rllib_rec.errors import UserError


@dataclass(frozen=True)
class Records:
    """A source whose columns may be nested."""

    name: str
    format: str
    head: pa.Table
    """The first records."""
    count: int
    read: Callable[[list[str]], pa.Table]
    """Reads the named top-level columns."""
    locate: Callable[[int], str] = lambda index: f"row {index + 1}"


def flatten_records(records: Records, roles: Roles) -> Table:
    """Return a row for each element of the list that holds the items, or for each record if there is no such list."""
    list_name, item_name = _find_item_list(records, roles) if roles.allows_nesting else (None, None)

    def flatten(table: pa.Table) -> tuple[pa.Table, np.ndarray | None]:
        table = _flatten_structs(table) if roles.allows_nesting else table
        return (table, None) if list_name is None else _unnest_list(table, list_name, item_name)

    def read_flat(names: list[str]) -> tuple[pa.Table, np.ndarray | None]:
        paths = [f"{name}." for name in (*names, list_name, item_name) if name is not None]
        roots = [root for root in records.head.column_names if any(path.startswith(f"{root}.") for path in paths)]
        return flatten(records.read(roots))

    def read_columns(indices: list[int]) -> list[pa.ChunkedArray]:
        names = [head.column_names[index] for index in indices]
        return [simple(column) for column in read_flat(names)[0].select(names).columns]

    def locate_row(index: int) -> str:
        record_indices = None if list_name is None else read_flat([])[1]
        return records.locate(index if record_indices is None else int(record_indices[index]))

    head = flatten(records.head)[0]
    description = records.format + ("" if list_name is None else f", a row for each element of {list_name}")
    row_count = records.count * max(len(head), 1) // max(len(records.head), 1)
    return Table(
        records.name, description, head.column_names, sample_of(head.columns), row_count, read_columns, locate_row
    )


def _find_item_list(records: Records, roles: Roles) -> tuple[str | None, str | None]:
    """Return the names of the list to unnest and of the item column outside it. Either may be None."""
    schema = _flatten_structs(records.head[:0]).schema
    fields = {
        column.name: [f"{column.name}.{field.name}" for field in column.type.value_type]
        for column in schema
        if is_list(column.type) and pa.types.is_struct(column.type.value_type)
    }
    outer_names = [name for name in schema.names if name not in fields]
    item_name = next((outer_names[index] for index in roles.matches("item", outer_names)), None)
    if item_name is not None:
        names = [name for name in fields if item_name in (_get_outer_name(name, field) for field in fields[name])]
        return (names[0], item_name) if len(names) == 1 else (None, None)
    names = [name for name in fields if roles.matches("item", fields[name])] or list(fields)
    if len(names) > 1:
        raise UserError(
            f"{records.name} has more than one list that could hold the items: {', '.join(names)}. "
            f"Name the item's field, as in --set data.columns.item={names[0]}.FIELD."
        )
    return next(iter(names), None), None


def _flatten_structs(table: pa.Table) -> pa.Table:
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _unnest_list(table: pa.Table, list_name: str, item_name: str | None) -> tuple[pa.Table, np.ndarray]:
    """Return the rows and the record index of each.

    A record stays one row if its list is empty or if it has a value in `item_name`. A field of the elements is merged
    into the column of the same name beside the list, if there is one.
    """
    lists = table[list_name].combine_chunks()
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    used_lengths = lengths if item_name is None else lengths * table[item_name].is_null().to_numpy()
    row_counts = np.maximum(used_lengths, 1)
    record_indices = np.arange(len(table)).repeat(row_counts)
    element_indices = np.arange(len(record_indices)) + (offsets_of(lengths) - offsets_of(row_counts))[record_indices]
    elements = lists.flatten().take(pa.array(element_indices, mask=used_lengths[record_indices] == 0))
    columns = {name: table[name].take(record_indices) for name in table.column_names if name != list_name}
    fields = _flatten_structs(pa.table({list_name: elements}))
    for name, values in zip(fields.column_names, fields.columns, strict=True):
        if (outer_name := _get_outer_name(list_name, name)) in columns:
            columns[outer_name] = pc.coalesce(
                *(simple(each).cast(pa.string()) for each in (values, columns[outer_name]))
            )
        else:
            columns[name] = values
    return pa.table(columns), record_indices


def _get_outer_name(list_name: str, field_name: str) -> str:
    """Map `properties.products.sku`, a field of the list `properties.products`, to `properties.sku`."""
    return "".join(list_name.rpartition(".")[:2]) + field_name.removeprefix(f"{list_name}.")
