"""Another system's recommendations: a table of user, rank and item."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rllib_rec.config.data import Data
from rllib_rec.data.cases import NO_ITEM
from rllib_rec.data.read.formats import frame_table, open_table
from rllib_rec.data.read.names import Roles
from rllib_rec.data.read.table import Table, present
from rllib_rec.data.read.values import numbers, read_ids
from rllib_rec.data.vocabulary import WHOLE_FLOAT, Vocabulary
from rllib_rec.errors import UserError
from rllib_rec.runs.output import spreadsheet_safe

type ListSource = str | Path | pd.DataFrame
ROLES = Roles(("user", "rank", "item"), (), {})


class Lists(NamedTuple):
    items: np.ndarray
    """Users by places, as given. An unknown item is the index after the last item, and NO_ITEM pads a short list."""
    note: str


def read_lists(source: ListSource) -> pd.DataFrame:
    """Text ids in the order of their ranks, each item once for each user."""
    table = frame_table(source, "The lists") if isinstance(source, pd.DataFrame) else _opened(Path(source).expanduser())
    found = {role: ROLES.matches(role, table.header or []) for role in ROLES.required}
    if any(len(columns) != 1 for columns in found.values()):
        raise UserError(f"{table.name} must have one column each of user, rank and item, and has {table.header}.")
    cells, frame = table.cells({role: columns[0] for role, columns in found.items()}), pd.DataFrame()
    for role in ("user", "item"):
        # Only the vocabulary can tell whether a word such as `none` is an id.
        ids, codes = read_ids(cells, role, verbatim=True)
        cells.require(role, present(ids)[codes], "an id", "Fill it in or remove the row.")
        frame[role] = pc.replace_substring_regex(ids, WHOLE_FLOAT, r"\1").take(codes).to_pandas()
    frame["rank"] = numbers(cells.columns["rank"])
    cells.require("rank", np.isfinite(frame["rank"].to_numpy()), "a number", "Correct or remove the row.")
    if len(again := np.flatnonzero(frame.duplicated(["user", "rank"]))):
        raise cells.fault(int(again[0]), "this repeats a user's rank. Give one list for each user.")
    frame.attrs["is_delimited"] = table.format.startswith("text")
    return frame.sort_values("rank", kind="stable").drop_duplicates(["user", "item"])


def lists_for(frame: pd.DataFrame, users: Vocabulary, items: Vocabulary, k: int) -> Lists:
    """The first `k` places of each of `users`, from the table of `read_lists`."""
    is_delimited = frame.attrs["is_delimited"]
    user, place = _find_indices(frame["user"], users, is_delimited), frame.groupby("user").cumcount().to_numpy()
    kept = (user >= 0) & (place < k)
    item = _find_indices(frame["item"][kept], items, is_delimited)
    if not (item >= 0).any():
        what = "item of the log" if kept.any() else "user who is judged"
        raise UserError(f"The lists name no {what}. Ids are compared as text: check that they are the log's own.")
    lists = np.full((len(users), place[kept].max() + 1), NO_ITEM)
    lists[user[kept], place[kept]] = np.where(item < 0, len(items), item)
    listed = len(np.unique(user[kept]))
    return Lists(lists, f"lists for {listed:,} of {len(users):,} users; {np.sum(item < 0):,} places hold unknown items")


def _find_indices(ids: pd.Series, vocabulary: Vocabulary, is_delimited: bool) -> np.ndarray:
    """Match ids verbatim or with the formula guard that CSV output adds, which takes precedence in delimited text."""
    values, guarded_ids = pa.array(ids), spreadsheet_safe(pa.table({"id": vocabulary.ids}))["id"]
    verbatim, guarded = vocabulary.indices(values), Vocabulary(guarded_ids).indices(values)
    preferred, fallback = (guarded, verbatim) if is_delimited else (verbatim, guarded)
    return np.where(preferred >= 0, preferred, fallback)


def _opened(path: Path) -> Table:
    if not path.exists():
        raise UserError(f"There is no file {str(path)!r}. Give the lists as a CSV, JSON or Parquet file.")
    return open_table(path, Data(), ROLES)
