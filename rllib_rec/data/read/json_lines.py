"""JSON Lines, or one JSON array of objects, parsed by DuckDB."""

import json
from collections.abc import Iterable
from itertools import islice
from typing import Any

import pyarrow as pa

from rllib_rec.data.read.files import File, database, estimate_lines, lines_of, literal, scratch_copy, text_blocks
from rllib_rec.data.read.names import Roles
from rllib_rec.data.read.nested import Records, flatten_records
from rllib_rec.data.read.table import SAMPLE_ROWS, Table
from rllib_rec.errors import UserError

# A line that is not JSON becomes null.
LINE_OBJECTS = "read_ndjson_objects($path, ignore_errors = true, hive_partitioning = false)"
ARRAY_OBJECTS = "read_json_objects($path, format = 'array', hive_partitioning = false)"
JSON_FAULT = """CASE WHEN cells[1] IS NOT NULL THEN NULL
    WHEN json_type(json) IS DISTINCT FROM 'OBJECT' THEN 'this is not one JSON object.'
    WHEN len(json_keys(json)) > 0 AND NOT list_has_any(json_keys(json), $keys) THEN 'none of {} is there.' END"""
TEXT = "VARCHAR"
# An object with more keys is a map from ids to values, not a record.
MAX_NESTED_KEYS = 200


def json_table(file: File, head: str, encoding: str, roles: Roles) -> Table:
    is_array = head.lstrip().startswith("[")
    objects = ARRAY_OBJECTS if is_array else LINE_OBJECTS

    def locate_record(index: int) -> str:
        lines = (line for line, text in enumerate(lines_of(text_blocks(file, encoding)), 1) if text.strip())
        return f"object {index + 1}" if is_array else f"line {next(islice(lines, index, None))}"

    def run_query(sql: str, head_only: bool, **parameters: Any) -> list[pa.ChunkedArray]:
        blocks: Iterable[str] = [head] if head_only and not is_array else text_blocks(file, encoding)
        with scratch_copy(blocks) as copy, database(str(file)) as connection:
            return connection.sql(sql, params={"path": literal(copy), **parameters}).to_arrow_table().columns

    def infer_types(head_only: bool) -> dict[str, Any]:
        sql = f"SELECT json_group_structure(json) FROM {objects} WHERE json_type(json) = 'OBJECT'"
        structure = json.loads(run_query(sql, head_only)[0][0].as_py() or "{}")
        fields = structure.items() if isinstance(structure, dict) else ()
        return {key: _get_text_type(value) if roles.allows_nesting else TEXT for key, value in fields}

    def read_keys(keys: list[str], head_only: bool = False) -> pa.Table:
        pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for key in keys]
        structures = {f"type_{index}": json.dumps(types[key]) for index, key in enumerate(keys) if types[key] != TEXT}
        cells = ", ".join(
            f"cells[{index + 1}]" if types[key] == TEXT else f"json_transform(cells[{index + 1}], $type_{index})"
            for index, key in enumerate(keys)
        )
        rows = f"(SELECT json, json_extract_string(json, $pointers) AS cells FROM {objects})"
        sql = f"SELECT {JSON_FAULT}, {cells} FROM {rows}" + (f" LIMIT {SAMPLE_ROWS}" if head_only else "")
        id_keys = [key for key in types if any(roles.matches(role, [key]) for role in roles.required)]
        expected_keys = list(dict.fromkeys(id_keys + keys))
        faults, *columns = run_query(sql, head_only, pointers=pointers, keys=expected_keys, **structures)
        if (index := faults.is_valid().index(True).as_py()) >= 0:
            problem = faults[index].as_py().format(", ".join(expected_keys)[:400])
            raise UserError(
                f"{file}, {locate_record(index)}: {problem} Write an object with the same keys on each line."
            )
        return pa.table(columns, keys)

    types = infer_types(head_only=True) or {"": TEXT}
    # Nested fields differ by event type, and a key such as revenue may be in few of the rows.
    named_roles = [role for role, name in roles.chosen.items() if name != "none" and not name.isdecimal()]
    has_columns = all(roles.matches(role, list(types)) for role in (*roles.required, *named_roles))
    if not has_columns or any(value != TEXT for value in types.values()):
        types = infer_types(head_only=False) or types
    description, record_count = "JSON" if is_array else "JSON Lines", estimate_lines(file, head)
    first_records = read_keys(list(types), head_only=True)
    return flatten_records(
        Records(str(file), description, first_records, record_count, read_keys, locate_record), roles
    )


def _get_text_type(structure: Any) -> Any:
    """Keep the objects and the lists of objects in a DuckDB JSON structure. All else is text, so no id is rounded."""
    if isinstance(structure, list) and isinstance(element_type := _get_text_type(structure[0]), dict):
        return [element_type]
    if not isinstance(structure, dict) or len(structure) > MAX_NESTED_KEYS:
        return TEXT
    # The fields of a DuckDB struct have names that are not empty and differ in more than letter case.
    keys = {key.casefold(): key for key in structure if key}.values()
    return {key: _get_text_type(structure[key]) for key in keys} or TEXT
