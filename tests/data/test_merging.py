import numpy as np
import pandas as pd
import pytest

from rllib_rec.config.data import Data
from rllib_rec.data.likes import collapsed, logged_events
from rllib_rec.data.merging import label_rows, merge_logs
from rllib_rec.data.sources import load_log
from rllib_rec.errors import UserError

CLICKS = Data(like_above=0)


def merge_frames(previous, newer, settings, newer_settings=None):
    """The merged rows, with `liked` as `settings` read it, and the log."""
    sources = [(previous, settings), (newer, newer_settings or settings)]
    log, new_row_mask = merge_logs(
        *(label_rows(load_log(data, pd.DataFrame(frame)), data) for frame, data in sources), settings
    )
    ids = {"user": log.users["user"].take(log.user), "item": log.items["item"].take(log.item)}
    rows = pd.DataFrame(log.columns() | {name: column.to_pylist() for name, column in ids.items()})
    return rows.assign(liked=logged_events(log, settings).liked, is_new=new_row_mask), log


@pytest.mark.parametrize("seed", range(5))
def test_overlapping_windows_merge_to_the_whole_log(seed):
    rng = np.random.default_rng(seed)
    # So few values that many rows are equal.
    frame = pd.DataFrame({name: rng.integers(1, 5, 300) for name in ("user", "item", "time")})
    frame = frame.assign(rating=2 + frame["item"] % 2 * 3).astype({"user": str, "item": str})
    last_time = rng.integers(1, 4)
    windows = frame[frame["time"] <= last_time], frame[frame["time"] >= rng.integers(1, last_time + 2)]
    rows, log = merge_frames(*windows, Data(like_above=3, repeats=True))
    columns = ["user", "item", "time", "liked", "is_new"]
    expected = frame.assign(liked=frame["rating"] > 3, is_new=frame["time"] > last_time)
    assert sorted(rows[columns].itertuples(index=False)) == sorted(expected[columns].itertuples(index=False))
    assert (np.lexsort((log.time, log.user)) == np.arange(300)).all()


def test_without_times_a_known_pair_is_not_counted_again():
    previous, newer = {"user": "u", "item": ["a", "b"]}, {"user": "u", "item": ["b", "c", "b"], "time": [1, 2, 3]}
    rows, log = merge_frames(previous, newer, Data(repeats=True))
    assert ("".join(rows["item"]), rows["is_new"].tolist(), log.time) == ("abcb", [False, False, True, True], None)


def test_without_times_an_impression_does_not_replace_a_like():
    rows, _ = merge_frames(
        {"user": "u", "item": ["a"]}, {"user": "u", "item": ["a", "b"], "click": [0, 1]}, Data(repeats=True)
    )
    assert ("".join(rows["item"]), rows["liked"].tolist()) == ("aab", [True, False, True])


@pytest.mark.parametrize(
    ("columns", "settings", "expected_items"),
    [
        ({"rating": [5, 2]}, {"like_above": 3}, "abcd"),
        ({"rating": [1, -1]}, {}, "abcd"),
        ({"event": ["buy", "view"]}, {"like_events": ["buy"]}, "abcd"),
        ({"event": ["buy", "buy"], "rating": [9, 2]}, {"like_events": ["buy"], "like_above": 7}, "abcd"),
    ],
)
def test_clicks_join_a_log_of_any_scale_and_revoke_no_like(columns, settings, expected_items):
    previous, settings = {"user": "u", "item": ["a", "b"], "time": [1, 2], **columns}, Data(repeats=False, **settings)
    newer = {"user": "u", "item": ["c", "d", "a", "c"], "time": [3, 4, 5, 6], "click": [1, 0, 0, 0]}
    _, log = merge_frames(previous, newer, settings, CLICKS)
    events = collapsed(logged_events(log, settings), log, settings)
    assert "".join(log.items["item"].take(events.item).to_pylist()) == expected_items
    assert events.liked.tolist() == [True, False, True, False]


def test_an_unclicked_impression_is_no_like_where_every_row_is_one():
    newer = {"user": "u", "item": ["b", "c"], "click": [0, 1]}
    rows, _ = merge_frames({"user": "u", "item": ["a"], "rating": 70}, newer, Data(like_above="all"), CLICKS)
    assert ("".join(rows["item"]), rows["liked"].all()) == ("ac", True)


@pytest.mark.parametrize("like_above", [None, "all"])
def test_a_return_still_revokes_an_earlier_purchase(like_above):
    settings = Data(like_above=like_above, repeats=False)
    previous = {"user": "u", "item": ["a", "b"], "time": [1, 2], "quantity": [1, 2]}
    _, log = merge_frames(previous, {"user": "u", "item": ["c", "a"], "time": [3, 4], "quantity": [1, -1]}, settings)
    events = collapsed(logged_events(log, settings), log, settings)
    assert log.items["item"].take(events.likes().item).to_pylist() == ["b", "c"]


def test_a_day_may_lack_one_of_the_like_events():
    previous = {"user": "u", "item": ["a", "b"], "event": ["buy", "cart"]}
    newer = {"user": "u", "item": ["c", "d"], "event": ["view", "cart"]}
    rows, _ = merge_frames(previous, newer, Data(like_events=["buy", "cart"]))
    assert rows["liked"].tolist() == [True, True, False, True]


def test_a_late_click_replaces_its_impression():
    previous = {"user": "u", "item": ["a", "b"], "time": 1, "click": [1, 0]}
    rows, _ = merge_frames(previous, previous | {"click": [1, 1]}, CLICKS)
    assert (rows["liked"].tolist(), rows["is_new"].any()) == ([True, True], False)


def test_a_row_without_a_value_takes_the_mean_of_its_item():
    previous = {"user": ["u", "v", "w", "x"], "item": list("aaab"), "click": [1, 1, 0, 1], "value": [2, 4, 0, 9]}
    rows, _ = merge_frames(previous, {"user": "y", "item": ["a", "c"], "click": 1}, CLICKS)
    assert rows["value"].tolist() == [2, 4, 0, 9, 3, 5]


@pytest.mark.parametrize("role", ["time", "session"])
def test_a_missing_column_is_rejected_unless_disabled(role):
    previous, newer = {"user": "u", "item": ["a", "b"], role: [1, 2]}, {"user": "u", "item": ["c"]}
    with pytest.raises(UserError, match=f"data.columns.{role}=none"):
        merge_frames(previous, newer, Data())
    assert role not in merge_frames(previous, newer, Data(columns={role: "none"}))[0]
