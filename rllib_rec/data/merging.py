"""Merge a model's log with newer rows, which may overlap it and may use another rating scale."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rllib_rec.config.data import Data
from rllib_rec.data.likes import for_export
from rllib_rec.data.log import Log, joined
from rllib_rec.data.read.items import catalogue
from rllib_rec.errors import UserError

LIKE, IMPRESSION, DISLIKE = 1, 0, -1
OTHER_EVENT = "(other)"
BLANK_VALUES = {"session": np.int32(-1), "position": np.int32(-1), "value": np.float32("nan")}
SERVER_ROW = rb'{"user":.*,"item":.*,"click":[01],"time":.*,"session":.*,"position":'


def is_server_log(source: str) -> bool:
    """Whether `source` is a file that `serve --impressions` wrote."""
    if not source.endswith(".jsonl") or not Path(source).is_file():
        return False
    with Path(source).open("rb") as file:
        return re.match(SERVER_ROW, file.readline(1 << 16)) is not None


def label_rows(log: Log, settings: Data) -> Log:
    """`log` with LIKE, IMPRESSION or DISLIKE as its rating, which replaces its events and returns."""
    if log.event is not None:
        # One day's rows need not contain each of `like_events`.
        log = replace(log, event_names=tuple(dict.fromkeys([*log.event_names, *(settings.like_events or ())])))
    return replace(log, rating=for_export(log, settings)[0].rating, event=None, event_names=(), returned=None)


def merge_logs(previous: Log, newer: Log, settings: Data) -> tuple[Log, np.ndarray]:
    """The union of two logs from `label_rows`, to be read with `settings`, and a mask of the rows that are new.

    Rows are equal if their user, item and time are, or their like without times. Of equal rows, `newer`'s is kept.
    """
    for role in ("time", "session"):
        if getattr(previous, role) is not None and getattr(newer, role) is None and not _is_disabled(settings, role):
            raise UserError(
                f"The model's log has a {role} column, and the newer log has none. Name it with "
                f"--set data.columns.{role}=COLUMN, or drop it from both with --set data.columns.{role}=none."
            )
    has_values = not _is_disabled(settings, "value") and (previous.value is not None or bool(settings.columns.value))
    fill_values = {
        role: fill_value
        for role, fill_value in BLANK_VALUES.items()
        if not _is_disabled(settings, role)
        and (role != "value" or has_values)
        and any(getattr(log, role) is not None for log in (previous, newer))
    }
    log, from_newer = joined(*(_fill_columns(each, fill_values) for each in (previous, newer)))

    keys = hash_rows(log.user, log.item, np.asarray(log.rating) == LIKE if log.time is None else log.time)
    is_duplicate = np.empty(len(keys), bool)
    for side in (from_newer, ~from_newer):
        is_duplicate[side] = _match_keys(keys[side], keys[~side])
    keep_mask = from_newer | ~is_duplicate
    if previous.session is None and (keep_mask & ~from_newer).any():
        log = replace(log, session=None)
    order = np.arange(len(keys)) if log.time is None else np.lexsort((log.time, log.user))
    order = order[keep_mask[order]]
    items = _merge_items(log.items.select(["item"]), previous.items, newer.items, settings)
    log, keep_mask = _encode_labels(_impute_values(replace(log.take(order), items=items)), settings)
    return log.take(keep_mask), (from_newer & ~is_duplicate)[order][keep_mask]


def hash_rows(*columns: np.ndarray | None) -> np.ndarray:
    """A 64-bit key for each row, of the columns that are not None."""
    frame = pd.DataFrame({index: column for index, column in enumerate(columns) if column is not None})
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def _is_disabled(settings: Data, role: str) -> bool:
    return (getattr(settings.columns, role) or "").lower() == "none"


def _fill_columns(log: Log, fill_values: dict[str, Any]) -> Log:
    """Of the columns of BLANK_VALUES, only those in `fill_values` are kept."""
    columns: dict[str, Any] = {
        role: np.full(len(log.user), fill_value) if getattr(log, role) is None else getattr(log, role)
        for role, fill_value in fill_values.items()
    }
    return replace(log, value=columns.get("value"), session=columns.get("session"), position=columns.get("position"))


def _match_keys(keys: np.ndarray, other_keys: np.ndarray) -> np.ndarray:
    """A mask of the first `n` occurrences of each key that `other_keys` has `n` times."""
    occurrences = pd.Series(keys).groupby(keys, sort=False).cumcount().to_numpy()
    return occurrences < pd.Series(other_keys).value_counts(sort=False).reindex(keys, fill_value=0).to_numpy()


def _merge_items(ids: pa.Table, previous: pa.Table, newer: pa.Table, settings: Data) -> pa.Table:
    """Only `data.items` retires or restores an item. Without it, a new item is listed."""
    is_newer_used = settings.items or (newer.num_columns > 1 and "listed" not in previous.column_names)
    items = catalogue(ids, newer if is_newer_used else previous, None)
    if "listed" in items.column_names:
        items = items.set_column(items.column_names.index("listed"), "listed", items["listed"].fill_null(True))
    return items


def _impute_values(log: Log) -> Log:
    """A row from a log without values gets the mean value of its item's likes, or else of all likes."""
    if log.value is None:
        return log
    like_values = pd.Series(log.value).where(log.rating == LIKE)
    item_means = like_values.groupby(log.item).transform("mean").fillna(like_values.mean()).fillna(1)
    return replace(log, value=pd.Series(log.value).fillna(item_means).to_numpy(np.float32))


def _encode_labels(log: Log, settings: Data) -> tuple[Log, np.ndarray]:
    """Ratings and events for which `settings` give the same likes, and a mask of the rows that they can express."""
    labels, threshold = np.asarray(log.rating), settings.like_above
    liked, keep_mask = labels == LIKE, np.ones(len(log.user), bool)
    if settings.like_events:
        events = np.where(liked, 0, len(settings.like_events)).astype(np.int32)
        log = replace(log, event=events, event_names=(*settings.like_events, OTHER_EVENT))
        if not isinstance(threshold, float):
            return replace(log, rating=None), keep_mask
    if threshold == "all":
        # The only row that is no like here is a return.
        returned = labels == DISLIKE
        return replace(log, rating=None, returned=returned if returned.any() else None), labels != IMPRESSION
    if threshold is not None and not 0 <= threshold < 1:
        log = replace(log, rating=(threshold + liked).astype(np.float32))
    if not settings.repeats and np.any(for_export(log, settings)[0].rating == DISLIKE):
        # Among ratings the latest counts, and an unclicked impression must not revoke a like.
        keep_mask = (labels != IMPRESSION) | ~pd.Series(liked).groupby([log.user, log.item]).cummax().to_numpy()
    return log, keep_mask
