"""A Parquet file, or a folder of them as Spark and others write it, read by DuckDB."""

import re
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from rllib_rec.data.read.files import database, literal
from rllib_rec.data.read.names import Roles
from rllib_rec.data.read.nested import Records, flatten_records
from rllib_rec.data.read.table import SAMPLE_ROWS, Table
from rllib_rec.errors import UserError

PARQUET = (".parquet", ".pq")
PART = "read_parquet(?, hive_partitioning = false)"


def parquet_parts(path: Path) -> list[Path]:
    """The file itself, or those of a folder in the order of their numbers, without Spark's and other hidden ones."""
    files = [each for each in path.rglob("*") if not re.search(r"(^|/)[._]", each.relative_to(path).as_posix())]
    parts = [each for each in (path, *files) if each.suffix.lower() in PARQUET and each.is_file()]
    return sorted(parts, key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(part)))


def parquet_table(path: Path, parts: list[Path], roles: Roles) -> Table:
    def scan(parts: list[Path], names: list[str] | None, limit: str = "") -> pa.Table:
        tables = []
        with database(f"{path} as Parquet") as connection:
            for part in parts:
                # A folder named KEY=VALUE stands for a column that its parts leave out.
                folders = (folder.partition("=") for folder in part.relative_to(path).parts[:-1])
                keys = {unquote(key): unquote(value) for key, equals, value in folders if equals}
                stored = connection.sql(f"FROM {PART} LIMIT 0", params=[literal(part)]).to_arrow_table().column_names
                if lacking := set(names or ()) - {*stored, *keys}:
                    raise UserError(
                        f"{part} has no column {min(lacking)}, unlike {parts[0].name}. Give one table's files."
                    )
                wanted = ", ".join(f"#{at + 1}" for at, name in enumerate(stored) if names is None or name in names)
                table = connection.sql(f"SELECT {wanted} FROM {PART} {limit}", params=[literal(part)]).to_arrow_table()
                for key in sorted(keys.keys() - set(stored)):
                    table = table.append_column(key, pa.repeat(keys[key], len(table)))
                tables.append(table)
        try:
            return pa.concat_tables(tables, promote_options="permissive")
        except pa.ArrowException as error:
            raise UserError(f"The files in {path} differ in their types: {error}. Export them alike.") from error

    with database(f"{path} as Parquet") as connection:
        counts = [
            connection.execute(f"SELECT count(*) FROM {PART}", [literal(part)]).fetchall()[0][0] for part in parts
        ]
    # Spark leaves empty parts.
    head = scan(
        [next((part for part, count in zip(parts, counts, strict=True) if count), parts[0])],
        None,
        f"LIMIT {SAMPLE_ROWS}",
    )
    return flatten_records(Records(str(path), "Parquet", head, sum(counts), partial(scan, parts)), roles)
