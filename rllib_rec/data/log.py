"""A log in memory: the user's own ids at the boundary, indices inside."""

import hashlib
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from rllib_rec.data.vocabulary import Vocabulary, id_order

ROW_COLUMNS = ("user", "item", "rating", "time", "value", "session", "position", "propensity", "event", "returned")
BLOCK_ROWS = 1 << 16
MIN_EPOCH = 3e8
"""1979 in seconds. A smaller time is not taken for an epoch time."""


@dataclass(frozen=True)
class Log:
    """Every row, repeats too, sorted by user and then by time; ties keep the file's order."""

    users: pa.Table
    """Column `user`: the text id of each user index."""
    items: pa.Table
    """Column `item`: the text id of each item index. Then the columns of the items file, such as `title` and
    `genres` (a list of text), and `listed` if `data.items` names that file."""
    user: np.ndarray
    """int32 index of each row's user."""
    item: np.ndarray
    """int32 index of each row's item."""
    rating: np.ndarray | None = None
    """float32, NaN in a row without one. This column and those below are None if the log lacks them."""
    time: np.ndarray | None = None
    """float64: seconds since 1970 where the log has dates, and otherwise its own unit."""
    value: np.ndarray | None = None
    """float32 worth of each row, such as its revenue."""
    session: np.ndarray | None = None
    """int32 number of each row's session. Two users may share a number, but not a session."""
    position: np.ndarray | None = None
    """int32 place in the list that was shown, as logged."""
    propensity: np.ndarray | None = None
    """float32 chance that the logging policy showed this item."""
    event: np.ndarray | None = None
    """int32 index into `event_names`."""
    event_names: tuple[str, ...] = ()
    reading: str = ""
    """A paragraph on how the log was read."""
    returned: np.ndarray | None = None
    """bool mask of the rows that are product returns or cancelled purchases."""

    def columns(self) -> dict[str, Any]:
        """The columns with a value for each row that this log has."""
        return {name: column for name in ROW_COLUMNS if (column := getattr(self, name)) is not None}

    def take(self, rows: np.ndarray) -> Log:
        return replace(self, **{name: column[rows] for name, column in self.columns().items()})

    def fingerprint(self) -> str:
        """Changes with the rows, and not with how the file was spelled or with the items file."""
        (logged,) = np.bincount(self.item).nonzero()
        logged = logged[id_order(self.items["item"].take(logged))]
        rank = np.zeros(len(self.items), np.int32)
        rank[logged] = np.arange(len(logged))
        digest = hashlib.sha256()
        for ids in (self.users["user"], self.items["item"].take(logged)):
            digest.update("\0".join(ids.to_pylist()).encode() + b"\n")
        for column in (self.columns() | {"item": rank[self.item]}).values():
            digest.update(np.ascontiguousarray(column).data)
        digest.update("\0".join(self.event_names).encode())
        return digest.hexdigest()


def joined(log: Log, later: Log) -> tuple[Log, np.ndarray]:
    """One log in which each user's `later` rows follow their others, and a mask of those rows.

    The indices of `log` stay as they are. A column that either lacks is left out, except for `returned`.
    """
    if log.returned is not None or later.returned is not None:
        log, later = (
            replace(part, returned=np.zeros(len(part.user), bool)) if part.returned is None else part
            for part in (log, later)
        )
    users, items = Vocabulary(log.users["user"]), Vocabulary(log.items["item"])
    users, items = users.extended(later.users["user"]), items.extended(later.items["item"])
    names = tuple(dict.fromkeys(log.event_names + later.event_names))
    added = later.columns() | {
        "user": users.indices(later.users["user"])[later.user],
        "item": items.indices(later.items["item"])[later.item],
    }
    if later.event is not None:
        added["event"] = np.array([names.index(name) for name in later.event_names], np.int32)[later.event]
    if log.time is not None and later.time is not None and min(log.time.max(), later.time.max()) > MIN_EPOCH:
        # One file may have epoch seconds and the other milliseconds.
        added["time"] = later.time * 1000.0 ** np.rint(np.log10(log.time.max() / later.time.max()) / 3)
    if log.session is not None and later.session is not None:
        added["session"] = later.session + log.session.max() + 1
    columns: dict[str, Any] = {
        name: np.concatenate([column, added[name]]) for name, column in log.columns().items() if name in added
    }
    unlisted = pa.table({"item": items.ids[len(log.items) :]})
    if "listed" in log.items.column_names:
        unlisted = unlisted.append_column("listed", pa.array(np.zeros(len(unlisted), bool)))
    catalogue = pa.concat_tables([log.items, unlisted], promote_options="default").combine_chunks()
    names = names if "event" in columns else ()
    both = Log(pa.table({"user": users.ids}), catalogue, **columns, event_names=names, reading=log.reading)
    order = stable_order(both.user)
    return both.take(order), order >= len(log.user)


def latest_of_pairs(user: np.ndarray, item: np.ndarray, preferred: np.ndarray | None = None) -> np.ndarray:
    """A mask of the last row of each user and item, or their last `preferred` one. Rows are sorted by user."""
    keep = np.zeros(len(user), bool)
    # Whole users at a time, few enough to sort within the cache.
    cuts = np.unique(np.append(user.searchsorted(user[::BLOCK_ROWS]), [len(user)]))
    for start, end in pairwise(cuts):
        items, users = item[start:end], user[start:end]
        rows = stable_order(items)
        firsts = np.flatnonzero(np.diff(items[rows], prepend=-1) | np.diff(users[rows], prepend=-1))
        if len(firsts) == len(rows):
            keep[start:end] = True
            continue
        rank = rows if preferred is None else rows + len(rows) * preferred[start:end][rows]
        keep[start + np.maximum.reduceat(rank, firsts) % len(rows)] = True
    return keep


def stable_order(indices: np.ndarray) -> np.ndarray:
    """A stable argsort, several times quicker: sort each index with its row number in the low bits."""
    keys = indices.astype(np.int64)
    keys <<= 32
    keys |= np.arange(len(keys), dtype=np.int32)
    keys.sort()
    return keys.astype(np.int32)
