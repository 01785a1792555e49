"""The stored form of a log: three Parquet files."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from rllib_rec.data.log import Log
from rllib_rec.runs.folder import Folder

LOG_FILES = ("users.parquet", "items.parquet", "rows.parquet")


def write_log(folder: Folder, log: Log) -> None:
    notes = {"event_names": json.dumps(log.event_names), "reading": json.dumps(log.reading)}
    rows = pa.table(log.columns(), metadata=notes)
    for name, table in zip(LOG_FILES, (log.users, log.items, rows), strict=True):
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, write_page_checksum=True)
        folder.write(name, sink.getvalue())


def read_log(folder: Folder) -> Log:
    users, items, rows = (_read_parquet(folder, name) for name in LOG_FILES)
    # Format 1 has no notes, and no columns but user, item and rating.
    notes = rows.schema.metadata or {}
    return Log(
        users,
        items,
        **{name: rows[name].to_numpy() for name in rows.column_names},
        event_names=tuple(json.loads(notes.get(b"event_names", "[]"))),
        reading=json.loads(notes.get(b"reading", '""')),
    )


def _read_parquet(folder: Folder, name: str) -> pa.Table:
    content = pa.BufferReader(folder.read(name))
    try:
        return pq.ParquetFile(content, page_checksum_verification=True).read()
    except (pa.ArrowException, OSError) as error:
        raise folder.damaged(name, error) from None
