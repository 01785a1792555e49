"""Ids, feedback and counts, in the forms that callers have them."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import pandas as pd
import pyarrow as pa

from rllib_rec.errors import UserError

type Id = str | int | float
type Ids = Id | Iterable[Id]
type Answers = Iterable[tuple[Id, bool]] | Mapping[Id, bool] | pd.Series | pd.DataFrame | None


def is_one(ids: Any) -> bool:
    return isinstance(ids, str) or not isinstance(ids, Iterable)


def listed(ids: Ids, column: str = "item") -> list[Any]:
    """One id, many, or a frame with such a `column`, as `recommend` returns."""
    if isinstance(ids, pd.DataFrame):
        return _columns(ids, column)[0]
    if isinstance(ids, pa.Array | pa.ChunkedArray):
        return ids.to_pylist()
    given: list[Any] = [ids] if is_one(ids) else list(ids)  # type: ignore[arg-type]
    return [_id(each) for each in given]


def answer_pairs(feedback: Answers) -> list[tuple[Any, bool]]:
    """A Series has the items as its index, and a DataFrame has the columns `item` and `liked`."""
    pairs: Any = () if feedback is None else feedback
    if isinstance(feedback, pd.DataFrame):
        pairs = zip(*_columns(feedback, "item", "liked"), strict=True)
    elif isinstance(feedback, Mapping | pd.Series):
        pairs = feedback.items()
    return [_answer(pair) for pair in ([pairs] if is_one(pairs) else pairs)]


def answers_by_user(feedback: Answers) -> dict[Any, pd.DataFrame]:
    if isinstance(feedback, pd.DataFrame):
        _columns(feedback, "user")
        return dict(iter(feedback.groupby("user", sort=False)))
    if answer_pairs(feedback):
        raise UserError("For many users, feedback is a DataFrame with the columns user, item and liked.")
    return {}


def whole_count(k: Any) -> int:
    if not isinstance(k, Real) or isinstance(k, bool) or k % 1 or k < 1:
        raise UserError(f"k is {k!r}: ask for a whole number of items, at least one.")
    return int(float(k))


def _answer(pair: Any) -> tuple[Any, bool]:
    if is_one(pair) or len(pair := tuple(pair)) != 2:
        raise UserError(f"Cannot read the feedback {pair!r:.60}: give pairs, such as [(17, True), (42, False)].")
    item, liked = pair
    if liked is pd.NA or not is_one(liked) or liked not in (0, 1):
        raise UserError(f"Feedback on item {item} is {liked!r:.60}: give 1 for a like or 0 for a miss, not a rating.")
    return _id(item), bool(liked)


def _id(given: Any) -> Any:
    if not is_one(given):
        raise UserError(f"{given!r:.60} is no id: an id is a text or a number.")
    return given


def _columns(frame: pd.DataFrame, *names: str) -> list[list[Any]]:
    if missing := [name for name in names if name not in frame]:
        raise UserError(f"The DataFrame needs a column {missing[0]}, and has {', '.join(map(str, frame))}.")
    return [frame[name].tolist() for name in names]
