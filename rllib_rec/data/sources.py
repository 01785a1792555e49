"""Load a log, wherever it comes from."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from rllib_rec.config import Config
from rllib_rec.config.data import DATAFRAME, Data, InMemory
from rllib_rec.data.log import Log, latest_of_pairs
from rllib_rec.data.read import movielens
from rllib_rec.data.read.assemble import assemble
from rllib_rec.data.read.columns import log_positions
from rllib_rec.data.read.files import File, reading
from rllib_rec.data.read.formats import frame_table, open_table
from rllib_rec.data.read.items import ITEM_ROLES, catalogue, read_items
from rllib_rec.data.read.names import log_roles
from rllib_rec.data.read.parquet import parquet_parts
from rllib_rec.data.summary import Reading
from rllib_rec.data.synthetic import synthetic_log
from rllib_rec.data.vocabulary import Vocabulary
from rllib_rec.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

NAMES = ("synthetic", *movielens.CHECKSUMS)


def load_log(
    settings: Data, frame: pd.DataFrame | pa.Table | None = None, extra_items: pa.ChunkedArray | None = None
) -> Log:
    """Read `frame` if it is given, and otherwise `settings.source`. The ids `extra_items` join the log's items."""
    read = read_source(settings, frame, extra_items)
    read.reject_outliers(settings)
    return replace(read.log, reading=read.paragraph(settings))


def items_table(frame: pd.DataFrame | pa.Table, item_column: str | None = None) -> pa.Table:
    """Items in memory, typed as those of `Log.items` are, for `encode_features`."""
    return read_items(frame_table(frame, "The DataFrame of items"), item_column)


def original_log(settings: Data, fingerprint: str) -> Log | None:
    """The log as the run that recorded this fingerprint read it, or None if its rows have changed."""
    with suppress(UserError):
        for log in iterate_readings(settings):
            if log.fingerprint() == fingerprint:
                return log
    with suppress(UserError):
        # Format 1 kept the latest row of each user and item, and no times.
        log = read_source(settings, format_version=1).log
        log = replace(log, time=None).take(latest_of_pairs(log.user, log.item))
        return log if log.fingerprint() == fingerprint else None
    next(iterate_readings(settings))  # Raises the reader's error if the file is not readable at all.
    return None


def iterate_readings(settings: Data) -> Iterator[Log]:
    """Yield the log as it is read today and then as format 2 read it. Raise today's error if both fail."""
    errors = []
    for format_version in (None, 2):
        try:
            read = read_source(settings, format_version=format_version)
            read.reject_outliers(settings)
        except UserError as error:
            errors.append(error)
        else:
            yield replace(read.log, reading=read.paragraph(settings))
    if len(errors) == 2:
        raise errors[0]


def with_data(
    config: Config, data: str | Path | pd.DataFrame | pa.Table | None
) -> tuple[Config, pd.DataFrame | pa.Table | None]:
    """The config with `data` as its source and its paths made absolute; and `data` itself if it is a frame."""
    if data is None or isinstance(data, str | os.PathLike):
        frame, source = None, absolute_source(config.data.source if data is None else os.fspath(data))
    else:
        frame, source = data, DATAFRAME
    paths = {"source": source, "items": config.data.items and absolute_source(config.data.items)}
    return config.model_copy(update={"data": config.data.model_copy(update=paths)}), frame


def absolute_source(source: str) -> str:
    """The same source, or `data.items`, from any working directory."""
    is_name = isinstance(source, InMemory) or source in NAMES or source.lower() in ("", "none")
    return source if is_name else str(_path(source).absolute())


def read_source(
    settings: Data,
    frame: pd.DataFrame | pa.Table | None = None,
    extra_items: pa.ChunkedArray | None = None,
    format_version: int | None = None,
) -> Reading:
    """Outliers are reported and not raised. `format_version` reproduces the reading of a run stored in that format."""
    items: File | InMemory | None = None
    if isinstance(settings.items, InMemory):
        items = settings.items
    elif settings.items and settings.items.lower() != "none":
        items = _existing(settings.items, "data.items takes a file with a row for each item")
    if frame is None and settings.source == "synthetic":
        read = Reading(synthetic_log(settings.synthetic), "synthetic")
    else:
        legacy = format_version is not None
        if frame is None:
            file = _ratings_file(settings.source)
            table = open_table(file, settings, log_roles(settings.columns, legacy))
            items = items if settings.items else movielens.titles_beside(file)
        else:
            table = frame_table(frame)
        columns = (_by_name_only(settings, table.header) if format_version == 1 else settings).columns
        positions = log_positions(table, settings, log_roles(columns, legacy))
        result = assemble(table, positions, settings, legacy, verbatim=format_version == 1)
        ignored = [
            table.label(at)
            for at, values in enumerate(table.sample)
            if at not in result.positions.values() and (values or (table.header and table.header[at]))
        ]
        log, names = result.log, {role: table.label(at) for role, at in result.positions.items()}
        if extra_items is not None:
            log = replace(log, items=pa.table({"item": Vocabulary(log.items["item"]).extended(extra_items).ids}))
        read = Reading(log, table.format, names, ignored, result.notes, result.outliers)
    return _with_items(read, items, settings) if items else read


def _by_name_only(settings: Data, header: list[str] | None) -> Data:
    """Format 1 knew four roles, and did not tell a time by its values."""
    unknown = dict.fromkeys(["event", "value", "session", "position", "propensity"], "none")
    if (
        settings.columns.time is None
        and header
        and not log_roles(settings.columns, legacy=True).matches("time", header)
    ):
        unknown["time"] = "none"
    return settings.model_copy(update={"columns": settings.columns.model_copy(update=unknown)})


def _with_items(read: Reading, items: File | InMemory, settings: Data) -> Reading:
    try:
        if isinstance(items, InMemory):
            table = frame_table(items.frame, "The DataFrame of items")
        else:
            table = open_table(items, Data(encoding=movielens.titles_encoding(items) or settings.encoding), ITEM_ROLES)
        described = read_items(table, read.columns.get("item"))
        known = catalogue(read.log.items, described, table.name if settings.items else None)
    except UserError as error:
        raise UserError(f"{error} To go without the items file, use --set data.items=none.") from error
    return replace(read, log=replace(read.log, items=known))


def _ratings_file(source: str) -> File:
    if source in movielens.CHECKSUMS:
        return movielens.ratings_in(movielens.fetch(source))
    path = _existing(
        source, f"Give a file, a folder of Parquet files, a MovieLens folder or zip, or one of: {', '.join(NAMES)}"
    )
    if not path.is_dir() and path.suffix.lower() != ".zip":
        return path
    try:
        return movielens.ratings_in(path)
    except UserError:
        if path.is_file() or parquet_parts(path):
            return path
        raise


def _existing(source: str, remedy: str) -> Path:
    path = _path(source)
    with reading(path):
        if not source or not path.exists():
            raise UserError(f"There is no file {source!r}. {remedy}.")
        if not path.is_file() and not path.is_dir():
            raise UserError(f"{source} is a pipe or a device. Save it to a file, which can be read again.")
    return path


def _path(source: str) -> Path:
    return Path(os.path.expanduser(source))  # noqa: PTH111 (pathlib's raises on a name such as ~draft.csv)
