"""Logs of events, impressions and purchases: the roles of their columns, their repeats, and their stored form."""

import hashlib
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rllib_rec
from rllib_rec.config.data import Data
from rllib_rec.config.loading import load_config, with_values
from rllib_rec.data.likes import collapsed, for_export, logged_events
from rllib_rec.data.log import joined
from rllib_rec.data.repeats import allows_repeats
from rllib_rec.data.sources import load_log, original_log
from rllib_rec.data.vocabulary import Vocabulary
from rllib_rec.errors import UserError
from rllib_rec.runs.folder import Folder
from rllib_rec.runs.logs import read_log, write_log
from tests.data.support import inspect_data

SHOP = """visitor_id,sku,event_type,revenue,session_id,position,propensity,seen_at
1,a,purchase,9.5,s1,2,0.5,2024-01-01 00:00:10
1,a,view,,s2,1,0.25,2024-01-01 00:00:20
1,b,view,NA,s1,3,1,2024-01-01 00:00:05
2,b,Cart,,,,0.5,2024-01-01 00:00:30
"""
LIKES = {"like_events": ["cart", "purchase"], "columns": {"value": "revenue"}}


@pytest.fixture
def written(tmp_path):
    def written(text, **settings):
        (tmp_path / "log.csv").write_text(text)
        return Data(source=str(tmp_path / "log.csv"), **settings)

    return written


def kept(log, settings):
    events = collapsed(logged_events(log, settings), log, settings)
    return list(zip(log.items["item"].take(events.item).to_pylist(), events.liked.tolist(), strict=True))


def test_every_role_is_read_and_stored(written, tmp_path):
    settings = written(SHOP, **LIKES)
    read = load_log(settings)
    write_log(Folder.at(tmp_path / "stored"), read)
    for log in (read, read_log(Folder.at(tmp_path / "stored"))):
        events = logged_events(log, settings)
        assert events.offsets.tolist() == [0, 3, 4]
        assert events.liked.tolist() == [False, True, False, True]
        assert (events.time - 1_704_067_200).tolist() == [5, 10, 20, 30]
        assert (events.value.tolist(), events.session.tolist()) == ([0, 9.5, 0, 0], [0, 0, 1, 2])
        assert (events.position.tolist(), events.propensity.tolist()) == ([3, 2, 1, -1], [1, 0.5, 0.25, 0.5])
        assert kept(log, settings) == [("b", False), ("a", True), ("b", True)]
        assert "time from seen_at" in log.reading
        assert "Likes: cart or purchase (50% of the rows)" in log.reading
        assert str(tmp_path) not in log.reading
        assert log.fingerprint() == read.fingerprint()
    assert load_log(written(SHOP.replace(":30", ":31"), **LIKES)).fingerprint() != read.fingerprint()


@pytest.mark.parametrize("header", ["user,item,event\n", "user,item,what\n", "user,item,label\n", ""])
def test_a_column_of_events_is_a_question(written, header):
    text = header + "1,5,like\n1,6,dislike\n2,5,like\n"
    assert "dislike, like" in inspect_data(written(text))["problem"].replace("like, dislike", "dislike, like")
    assert inspect_data(written(text, like_events="like"))["likes"] == 2
    assert inspect_data(written(text, like_above="all"))["likes"] == 3
    assert "'love'" in inspect_data(written(text, like_events=["love"]))["problem"]


def test_an_amount_is_the_value_only_if_named_and_a_blank_one_is_zero(written):
    text = "household_id,product_id,quantity,revenue\n1,5,1,2\n1,6,2,\n2,5,1,2\n"
    log = load_log(written(text))
    assert (log.rating, log.value) == (None, None)
    assert "Ignored: quantity, revenue." in log.reading
    assert "set data.columns.value=revenue and sweep.objective=episode_return" in log.reading
    log = load_log(written(text, columns={"rating": "revenue", "value": "revenue"}))
    assert log.rating.tolist() == log.value.tolist() == [2, 0, 2]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("user,item,ordered_at\n1,2,2024-01-31\n", {"time": "ordered_at"}),
        ("user,item,t,birthday\n1,2,1700000000123,1990-01-31\n", {"time": "t"}),
        ("user,item,ip,shop_id\n1,2,10.11.12.13,1700000000\n", {"time": None}),
        ("userID,placeID,rating,food\n1,135,2,1\n1,136,1,1\n2,135,2,2\n", {"item": "placeID", "rating": "rating"}),
        ("user-id,game-title,behavior-name\n1,Doom,play\n", {"item": "game-title", "event": "behavior-name"}),
        (
            "Member_number,Date,itemDescription\n1,21-07-2015,jam\n",
            {"user": "Member_number", "item": "itemDescription"},
        ),
        ("household_id,session_id,item\n1,2,3\n", {"user": "household_id", "session": "session_id"}),
    ],
)
def test_roles_that_leave_no_doubt(written, text, expected):
    row = inspect_data(written(text))
    assert {role: row[f"{role}_column"] for role in expected} == expected


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("user,item,paid,sent\n1,2,2024-01-30,2024-01-31\n", {}, "could be the time: paid and sent"),
        ("user,place,dish\n1,a,b\n", {}, "could be the item: place and dish"),
        ("user,item\n1,2\nNA,3\n", {}, "line 3: the user 'NA' is not an id.*data.columns.session"),
        ("user,item,session\n1,2,a\n,3,\n", {}, "line 3: the user is missing"),
        ("user,item,propensity\n1,2,0\n", {}, "line 2: the propensity '0' is not above 0"),
        ("user,item,p\n1,2,1\n", {"propensity": 0.1, "columns": {"propensity": "p"}}, "Keep one"),
        ("user;item;sum\n1;2;$4,000\n", {"columns": {"value": "sum"}}, r"line 2: the value '\$4,000'"),
    ],
)
def test_a_doubt_is_a_question(written, text, settings, message):
    with pytest.raises(UserError, match=message):
        load_log(written(text, **settings))


def test_amounts_as_shops_write_them(written):
    amounts = {"$4": 4, "-$1,200.5": -1200.5, "1.200,5 €": 1200.5, "1\u00a0200": 1200, "2,000,000": 2e6, "#N/A": 0}
    log = load_log(written("user;item;sum\n" + "".join(f"1;2;{each}\n" for each in amounts), columns={"value": "sum"}))
    assert log.value.tolist() == list(amounts.values())


def test_rows_without_a_user_are_visitors_by_session(written):
    log = load_log(written("session,user,item\n7,1,a\n8,NA,a\n9,,b\n8,null,b\n"))
    assert log.users["user"].take(log.user).to_pylist() == ["1", "session 8", "session 8", "session 9"]


def test_a_whole_float_is_the_integer_id(written):
    items = load_log(written("user,item\n1,7\n2,7.0\n3,7.5\n4,07\n5,70\n")).items["item"]
    assert items.to_pylist() == ["7", "07", "70", "7.5"]
    assert Vocabulary(items).indices([7, 7.0, np.float32(7), " 7.0", "07", 7.5, 8, None]).tolist() == [
        *(0, 0, 0, 0, 1, 3, -1, -1)
    ]
    assert Vocabulary(items).extended([9.0, 7, "9", "x"]).ids.to_pylist() == [*items.to_pylist(), "9", "x"]
    assert Vocabulary(["7", "7.0"]).indices(pa.array(["7.0", "7", "7.0"])).tolist() == [1, 0, 1]


@pytest.mark.parametrize("scale", [(0, 1), (1, 5), (-1, 1)])
def test_collapsing_and_exporting_agree_with_a_dictionary(scale):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(6, size=(150, 2)), columns=["user", "item"]).sort_values("user")
    frame["rating"] = random.choice(scale, len(frame), p=[0.7, 0.3])
    expected = {}
    for user, item, rating in frame.itertuples(index=False):
        if scale != (0, 1) or rating or not expected.get((user, item)):
            expected.pop((user, item), None)
            expected[user, item] = rating == scale[1]
    log = load_log(Data(), frame.assign(time=range(150)))
    exported, settings = for_export(log, Data())
    assert kept(log, Data()) == [(str(item), liked) for (_, item), liked in expected.items()]
    assert kept(exported, Data(**settings)) == kept(log, Data())
    assert set(exported.rating) <= {-1, 0, 1}
    assert (exported.time.tolist(), exported.reading) == (list(range(150)), "")


@pytest.mark.parametrize(
    ("items", "setting", "expected"), [("abcda", None, False), ("abca", None, True), ("aa", False, False)]
)
def test_items_come_back_if_over_a_fifth_of_the_likes_are_repeats(items, setting, expected):
    frame = pd.DataFrame({"user": 1, "item": [*items, "z", "z"], "click": [1] * len(items) + [0, 0]})
    settings = Data(repeats=setting)
    assert allows_repeats(logged_events(load_log(settings, frame), settings), settings) is expected


def test_a_later_log_is_joined_without_moving_an_index():
    log = load_log(Data(), pd.DataFrame({"user": ["b", "c"], "item": ["y", "z"], "event": ["view", "buy"]}))
    later = load_log(Data(), pd.DataFrame({"user": ["a", "b"], "item": ["z", "x"], "event": ["view", "cart"]}))
    both, is_later = joined(log, later)
    assert (both.users["user"].to_pylist(), both.items["item"].to_pylist()) == (list("bca"), list("yzx"))
    assert (both.user.tolist(), both.item.tolist()) == ([0, 0, 1, 2], [0, 2, 1, 1])
    assert [both.event_names[event] for event in both.event] == ["view", "cart", "buy", "view"]
    assert is_later.tolist() == [False, True, False, True]


def test_a_file_is_unchanged_for_a_run_of_either_format(written):
    text = "user,item,rating,ordered_at\n1.0,b,2,2024-01-03\n1.0,a,4,2024-01-02\n1.0,b,5,2024-01-01\n"
    format_1 = hashlib.sha256(b"1.0\na\0b\n" + np.int32([0, 0, 0, 1]).tobytes() + np.float32([4, 5]).tobytes())
    for fingerprint in (format_1.hexdigest(), load_log(written(text)).fingerprint()):
        assert original_log(written(text), fingerprint).fingerprint() == fingerprint
        assert original_log(written(text.replace("a,4", "a,3")), fingerprint) is None


def test_a_folder_of_parquet_parts_and_an_arrow_table_are_the_table(tmp_path):
    frame = pd.DataFrame({"user": [1] * 12, "item": range(12), "event": ["buy"] * 11 + ["view"]})
    folder = tmp_path / "user=9" / "it's [a]*?"
    for part, row in frame.groupby("item"):
        (inner := folder / f"event={row['event'].item()}").mkdir(parents=True, exist_ok=True)
        row[["user", "item"]].to_parquet(inner / f"part-{part}.parquet", index=False)
    (folder / "_temporary").mkdir()
    frame.to_parquet(folder / "_temporary" / "part-0.parquet")
    expected = load_log(Data(), frame).fingerprint()
    assert load_log(Data(source=str(folder))).fingerprint() == expected
    assert load_log(Data(), pa.table(frame)).fingerprint() == expected
    frame[["item"]].to_parquet(folder / "z.parquet")
    with pytest.raises(UserError, match=r"z\.parquet has no column"):
        load_log(Data(source=str(folder)))


@pytest.mark.parametrize("name", ["*.parquet", "[ab].parquet", "?.parquet", "a\\1.parquet", "s3:/a.parquet"])
def test_a_name_is_neither_a_pattern_nor_a_url(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s3:").mkdir()
    for path, item in ((tmp_path / "a.parquet", "other"), (tmp_path / name, "mine")):
        path.write_bytes(pd.DataFrame({"user": [1], "item": [item]}).to_parquet())
    assert load_log(Data(source=name)).items["item"].to_pylist() == ["mine"]


def test_a_json_key_may_first_appear_late(written):
    text = '{"user": 1, "item": 2}\n' * 5000 + '{"user": 1, "item": 12345678901234567890123, "revenue": 4}\n'
    log = load_log(written(text, columns={"value": "revenue"}))
    assert (log.value.sum(), log.items["item"].to_pylist()) == (4, ["2", "12345678901234567890123"])


def test_items_may_be_a_path_or_a_table_which_is_never_stored(tmp_path):
    log = pd.DataFrame({"user": 1, "item": [1, 2]})
    items = pd.DataFrame({"item": [1, 2, 3], "price": [1.5, 2.5, 9.0]})
    items.to_csv(tmp_path / "items.csv", index=False)
    for given in (tmp_path / "items.csv", pa.table(items), items):
        row = rllib_rec.inspect(log, {"data.items": given}).iloc[0]
        assert row[["items", "item_features", "items_without_rows"]].tolist() == [3, "price", 1]
    config = with_values(load_config(load_config({"data": {"items": items}})), {})
    assert len(load_log(config.data, log).items) == 3
    assert '"items":"DataFrame"' in config.model_dump_json()
    assert b"price" not in pickle.dumps(config)
