"""Turn a table's rows into a log: number the ids and order the rows."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rllib_rec.config.data import Data
from rllib_rec.data.log import Log, stable_order
from rllib_rec.data.read.memory import require_room
from rllib_rec.data.read.names import TOTAL_LABEL, is_usual
from rllib_rec.data.read.outliers import find_outliers
from rllib_rec.data.read.table import Cells, Positions, Table, present
from rllib_rec.data.read.times import read_times
from rllib_rec.data.read.values import distinct, find_negative_amounts, read_ids, read_numbers
from rllib_rec.data.vocabulary import id_order

BYTES_PER_CELL = 40
SORT_ROWS = 1 << 16
NO_EVENT = "(blank)"

Coded = tuple[pa.Array, np.ndarray]
"""Some ids, and which of them each row has."""


@dataclass(frozen=True)
class AssembledLog:
    log: Log
    positions: Positions
    """The columns that had an effect."""
    notes: list[str]
    """Sentences on the rows that were skipped or kept in doubt. They name no path and no id."""
    outliers: str
    """The row and value of the first outliers, or an empty string."""


def assemble(
    table: Table, positions: Positions, settings: Data, legacy: bool = False, verbatim: bool = False
) -> AssembledLog:
    """`legacy` omits the checks that runs of formats 1 and 2 lacked. `verbatim` takes ids as they are written."""
    require_room(table.name, table.rows, BYTES_PER_CELL * len(positions))
    cells, notes = table.cells(positions), []
    ids = _read_id_columns(cells, legacy, verbatim)
    # An analytics export also has events that concern no item, such as page views.
    if "event" in ids and ids["item"][0].null_count and (has_item := _get_present_mask(ids["item"])).any():
        event_names = ids["event"][0].take(np.unique(ids["event"][1][~has_item])).fill_null(NO_EVENT).to_pylist()
        notes.append(f"Skipped {np.count_nonzero(~has_item):,} rows without an item ({', '.join(event_names)[:200]}).")
        cells = cells.filter_rows(has_item)
        ids = _read_id_columns(cells, legacy, verbatim)
    ids, unused_roles = _resolve_users(cells, ids)

    if "rating" in positions and is_usual("value", table.label(positions["rating"])):
        blank_rating: float | None = 0  # A blank amount, such as revenue, is none.
    else:
        blank_rating = np.nan if settings.like_events else None
    columns = _measures(cells, blank_rating, legacy)
    if "time" in positions:
        columns["time"] = read_times(cells, settings.date_format)
    if "quantity" in positions:
        if (is_return := _find_returns(cells)).any():
            columns["returned"] = is_return | columns.get("returned", False)
        else:
            unused_roles.append("quantity")
    outliers = ""
    if not legacy:
        _reject_total_row(cells, ids)
        is_outlier, outliers = find_outliers(cells, columns)
    if outliers and settings.outliers != "error":
        notes.append(f"data.outliers={settings.outliers} applied to {np.count_nonzero(is_outlier):,} rows.")
    if outliers and settings.outliers == "drop":
        columns = {role: values[~is_outlier] for role, values in columns.items()}
        if "time" in columns:  # Without a placeholder among them, numbers such as 20240131 are dates.
            columns["time"] = read_times(cells.filter_rows(~is_outlier), settings.date_format)
        ids = {role: _filter_ids(coded, ~is_outlier) for role, coded in ids.items()}
    del cells
    pa.default_memory_pool().release_unused()
    used_positions = {role: column for role, column in positions.items() if role not in unused_roles}
    return AssembledLog(_build_log(ids, columns), used_positions, notes, outliers)


def _read_id_columns(cells: Cells, legacy: bool, verbatim: bool) -> dict[str, Coded]:
    roles = [role for role in ("user", "item", "session", "event") if role in cells.columns]
    with ThreadPoolExecutor(2) as pool:
        return dict(
            zip(roles, pool.map(partial(read_ids, cells, verbatim=verbatim, legacy=legacy), roles), strict=True)
        )


def _resolve_users(cells: Cells, ids: dict[str, Coded]) -> tuple[dict[str, Coded], list[str]]:
    """Give a row without a user its anonymous id, or else its session. Also return the roles that had no effect."""
    row_count, unused_roles = len(ids["item"][1]), []
    users = ids.get("user") or (pa.nulls(1, pa.string()), np.zeros(row_count, np.int32))
    if "anonymous_user" in cells.columns:
        if users[0].null_count:
            users = _fill_missing_ids(users, read_ids(cells, "anonymous_user"), "")
        else:
            unused_roles.append("anonymous_user")
    if "session" in ids and users[0].null_count:
        users = _fill_missing_ids(users, ids["session"], "session ")
    if "user" not in ids:
        users = _fill_missing_ids(
            users, (pa.array(np.arange(1, row_count + 1)).cast(pa.string()), np.arange(row_count)), "row "
        )
    hint = "Fill it in or remove the row."
    session_hint = " Name a column of sessions with --set data.columns.session=COLUMN to count each as a visitor."
    cells.require("user", _get_present_mask(users), "an id", hint + ("" if "session" in ids else session_hint))
    cells.require("item", _get_present_mask(ids["item"]), "an id", hint)
    return ids | {"user": users}, unused_roles


def _reject_total_row(cells: Cells, ids: dict[str, Coded]) -> None:
    for role in ("user", "item"):
        texts, codes = ids[role]
        if re.match(TOTAL_LABEL, text := texts[codes[-1]].as_py()) and np.count_nonzero(codes == codes[-1]) == 1:
            raise cells.fault(len(codes) - 1, f"the {role} {text!r} is the label of a row of totals. Remove the row.")


def _find_returns(cells: Cells) -> np.ndarray:
    is_return = find_negative_amounts(cells.columns["quantity"])
    if 2 * np.count_nonzero(is_return) > len(is_return):
        hint = "Most rows would be returns. If purchases are negative here, use --set data.columns.quantity=none."
        cells.require("quantity", ~is_return, "positive", hint)
    return is_return


def _get_present_mask(ids: Coded) -> np.ndarray:
    return present(ids[0])[ids[1]]


def _filter_ids(ids: Coded, mask: np.ndarray) -> Coded:
    used_indices, codes = np.unique(ids[1][mask], return_inverse=True)
    return ids[0].take(used_indices), codes


def _build_log(ids: dict[str, Coded], columns: dict[str, Any]) -> Log:
    users, columns["user"] = _numbered(*ids["user"])
    items, columns["item"] = _numbered(*ids["item"])
    if "event" in ids:
        names, columns["event"] = _numbered(ids["event"][0].fill_null(NO_EVENT), ids["event"][1])
        columns["event_names"] = tuple(names.to_pylist())
    if "session" in ids:
        sessions, columns["session"] = _numbered(*ids["session"])
        # A row without a session is one of its own.
        alone = columns["session"] < 0
        columns["session"][alone] = len(sessions) + np.arange(alone.sum())
    log = Log(pa.table({"user": users}), pa.table({"item": items}), **columns)
    return log.take(_in_order(log.user, log.time))


def _measures(cells: Cells, blank_rating: float | None, legacy: bool) -> dict[str, Any]:
    blanks = {"rating": blank_rating, "value": 0, "position": -1, "propensity": None, "returned": 0}
    columns = {
        role: read_numbers(cells, role, blank, legacy) for role, blank in blanks.items() if role in cells.columns
    }
    if "returned" in columns:
        columns["returned"] = columns["returned"] > 0
    if (place := columns.get("position")) is not None:
        whole = (place == np.rint(place)) & (np.abs(place) < 2**24)
        cells.require("position", whole, "a place in a list", "Correct it, or use --set data.columns.position=none.")
        columns["position"] = place.astype(np.int32)
    if (chance := columns.get("propensity")) is not None:
        remedy = "Correct it, or use --set data.columns.propensity=none."
        cells.require("propensity", (chance > 0) & (chance <= 1), "above 0 and at most 1", remedy)
    return columns


def _fill_missing_ids(ids: Coded, fallback: Coded, prefix: str) -> Coded:
    is_missing = ~_get_present_mask(ids)
    added_ids, added_codes = _filter_ids(fallback, is_missing)
    codes = ids[1].copy()
    codes[is_missing] = len(ids[0]) + added_codes
    return pa.concat_arrays([ids[0], pc.binary_join_element_wise(prefix, added_ids, "")]), codes


def _numbered(texts: pa.Array, codes: np.ndarray) -> Coded:
    """The sorted ids and each row's index, which is -1 for a missing one."""
    order = id_order(texts)
    ids, ranks = distinct(texts.take(order))
    indices = np.empty(len(texts), np.int32)
    indices[order] = np.where(present(ids)[ranks], ranks, -1)
    return ids.drop_null(), indices[codes]


def _in_order(user: np.ndarray, time: np.ndarray | None) -> np.ndarray:
    """Row numbers by user, time and place in the file."""
    order = stable_order(user)
    if time is not None and (time[1:] < time[:-1]).any():
        starts = np.concatenate([[0], np.cumsum(np.bincount(user))])
        cuts = np.unique(np.searchsorted(starts, [*range(0, len(user), SORT_ROWS), len(user)]))
        # A few whole users at a time, so that the sorting stays in the processor's cache.
        for first, last in pairwise(cuts):
            rows = order[starts[first] : starts[last]]
            owner = np.arange(last - first).repeat(np.diff(starts[first : last + 1]))
            by_time = stable_order(np.unique(time[rows], return_inverse=True)[1])
            rows[:] = rows[by_time[stable_order(owner[by_time])]]
    return order
