"""Generated logs in the layouts of public data sets and analytics exports."""

import re

import numpy as np
import pandas as pd
import pytest

import rllib_rec
from rllib_rec.config.data import Data
from rllib_rec.config.loading import load_config
from rllib_rec.data.dataset import prepare
from rllib_rec.data.log import joined
from rllib_rec.data.sources import load_log, original_log
from rllib_rec.data.split import settled
from rllib_rec.errors import UserError
from rllib_rec.runs.folder import Folder
from rllib_rec.runs.logs import read_log, write_log
from tests.data.support import inspect_data, read_rows, write_file

EPOCH = 1_700_000_000


def get_likes(settings):
    return [liked for _, _, liked in read_rows(settings)]


def test_event_value_is_the_rating_of_a_single_event_type(tmp_path):
    text = "USER_ID,ITEM_ID,EVENT_TYPE,EVENT_VALUE\nu,a,RATING,1\nu,b,RATING,9\nu,c,RATING,1\n"
    assert "run from 1 to 9" in inspect_data(write_file(tmp_path, text))["problem"]
    assert get_likes(write_file(tmp_path, text, like_above=5)) == [False, True, False]
    assert get_likes(write_file(tmp_path, text.replace(",9", ",5"))) == [False, True, False]
    with pytest.raises(UserError, match="GRADE may be it"):
        load_log(write_file(tmp_path, text.replace("EVENT_VALUE", "GRADE")))
    assert get_likes(write_file(tmp_path, text.replace(",1\n", ",\n").replace(",9", ","))) == [True] * 3


def test_event_without_a_value_is_decided_by_its_type(tmp_path):
    text = "USER_ID,ITEM_ID,EVENT_TYPE,EVENT_VALUE\nu,a,watch,.25\nu,b,watch,.75\nu,c,buy,\nu,d,click,\n"
    assert "which events" in inspect_data(write_file(tmp_path, text))["problem"]
    settings = write_file(tmp_path, text, like_events="watch, buy", like_above=0.5)
    assert get_likes(settings) == [False, True, True, False]
    assert inspect_data(settings)["highest_rating"] == 0.75


@pytest.mark.parametrize(
    ("name", "amount"),
    [("Quantity", "-1"), ("qty", "(2)"), ("Amount", "-$1,200"), ("Total", "5.00-"), ("units", "\u22121")],
)
def test_negative_amount_is_a_return(tmp_path, name, amount):
    settings = write_file(tmp_path, f"user;item;{name}\nu;a;2\nu;b;{amount}\nu;c;\nu;d;0\nu;e;1e-3\n")
    assert get_likes(settings) == [True, False, True, True, True]
    assert get_likes(Data(source=settings.source, columns={"quantity": "none"})) == [True] * 5


@pytest.mark.parametrize(("name", "flags"), [("Returned", ["No", "Yes", ""]), ("is_cancelled", [0, 1, 0])])
def test_flag_marks_a_return(tmp_path, name, flags):
    frame = pd.DataFrame({"user": "u", "item": list("abc"), name: flags, "qty": [1, 1, -1]})
    assert get_likes(write_file(tmp_path, frame.to_csv(index=False))) == [True, False, False]


@pytest.mark.parametrize("time", [0, EPOCH])
def test_outlier_among_day_numbers_is_dropped(tmp_path, time):
    text = f"user,item,date\nu,a,20231114\nu,b,{time}\nu,c,20231115\n"
    assert f"line 3: the time '{time}'" in inspect_data(write_file(tmp_path, text))["outliers"]
    assert load_log(write_file(tmp_path, text, outliers="drop")).time.tolist() == [EPOCH - 80_000, EPOCH + 6_400]


def test_returns_are_stored_and_joined(tmp_path):
    later = load_log(write_file(tmp_path, "user,item,quantity\nu,a,1\nu,b,-1\n"))
    write_log(Folder.at(tmp_path / "stored"), later)
    earlier = load_log(write_file(tmp_path, "user,item,quantity\nu,b,1\n"))
    assert joined(earlier, read_log(Folder.at(tmp_path / "stored")))[0].returned.tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("user,item,amount\nu,a,-5\nu,b,-7\n", {}, "line 2: the quantity '-5'.*data.columns.quantity=none"),
        (
            "1\tU1\tN1 N2\tN3-1 N4-0\n",
            {"user": "2", "item": "4", "rating": "none", "time": "none"},
            "'N3-1 N4-0'.* list",
        ),
        ('{"user": 1, "item": [1, 2]}\n', {}, r"line 1: the item '\[1,2\]'.* list"),
        ("user,item\nu,1 2 3 4 5\n", {}, "line 2: the item .* list"),
        ("user,item\nu,7\nu,4.00638E+12\n", {}, r"line 3: the item '4.00638E\+12'.*rounded"),
        ("user,item,year,month,day\nu,a,2024,3,1\n", {}, "whole dates: day is a part"),
        ("user,item,time\nu,a,10:15:00\n", {}, "whole dates: time is a part"),
        ("user,item\nu,a\nTotal,1\n", {}, "line 3: the user 'Total' is the label"),
        ('{"user": 1, "x": [{"id": 1}]}\n{"user": 1, "x": {"id": 2}}\n', {}, "line 1: the item .* list"),
        ("user,item,rating\nu,a,\nu,b,NULL\n", {}, "no values in its column rating"),
        ("user_id,item,country\n,a,uk\n,b,fr\n", {}, "no values in its column user_id"),
        ("item,click,propensity,device\na,1,0.5,phone\n", {}, "data.columns.user=none"),
        ("user,item,grade\nu,a,NaN\nu,b,5\nu,c,1\nu,d,5\n", {}, "grade may be it"),
        ("user,item,seen\nu,a,?\nu,b,2024-01-31\nu,c,2024-01-30\n", {}, r"line 2: the time '\?'"),
        ("user,item,click,propensity\nu,a,1,NaN\nu,b,0,0.5\n", {}, "line 2: the propensity 'NaN'"),
        ("user,item,click,value\nu,a,1,free\nu,b,0,2\nu,c,0,3\n", {}, "line 2: the value 'free'"),
        ("user,item,event_name,se_action\nu,a,event,add\n", {}, "event_name and se_action"),
        (f"user,item,time\nu,a,{EPOCH}\nu,b,{EPOCH}\nu,c,{EPOCH}123\n", {}, f"line 4: .*{EPOCH}123.*{EPOCH}'.*line 2"),
        (f"user,item,time\nu,a,{EPOCH}\nu,b,{EPOCH}123456\nu,c,{EPOCH}123456\n", {}, "line 3: .*another unit.*line 2"),
    ],
)
def test_ambiguous_file_is_rejected(tmp_path, text, columns, message):
    with pytest.raises(UserError, match=message):
        load_log(write_file(tmp_path, text, columns=columns))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "user,date,item,year,month,day,DayOfWeek\nu,2024-03-01,a,2024,3,1,4\n" + "u,2024-04-02,b,2024,4,2,1\n" * 2,
            {"time": "date", "rating": None},
        ),
        ("user,item,month,day,seen\nu,a,3,1,2024-03-01\n", {"time": "seen"}),
        ("user,item,day\nu,a,711\n", {"time": "day"}),
        (f"user,item,date,time_ms\nu,a,20231114,{EPOCH}123\n", {"time": "time_ms"}),
        ("user,item,date,time_ms\nu,a,20231114,950\n", {"time": "date"}),
        ("user_id,domain_userid,item\n,c1,a\nNULL,c2,a\n", {"user": "domain_userid"}),
        ("user_id,customer_id,session_id,item\n,c1,s,a\n", {"user": "customer_id"}),
        ("user_id,anonymous_id,item\nu,c1,a\n", {"user": "user_id", "anonymous_user": None}),
        (
            "user_id,anonymous_id,item\n" + ",c1,a\n" * 300 + "u,c1,a\n",
            {"user": "user_id", "anonymous_user": "anonymous_id"},
        ),
        ("user_id,product_id,status\nu,a,Complete\nu,b,Cancelled\nu,c,Returned\n", {"event": "status"}),
        ("user,item,click,position,value\nu,a,1,sidebar,\n", {"position": None, "value": None}),
        (
            f"timestamp,visitorid,event,itemid,transactionid\n{EPOCH}123,1,view,5,\n",
            {"user": "visitorid", "item": "itemid"},
        ),
        (
            "etl_tstamp,collector_tstamp,event,user_id,domain_userid,ti_sku,domain_sessionid\n"
            "2024-01-02 00:00:00,2024-01-01 00:00:00.5,transaction_item,,c1,a,s1\n",
            {"user": "domain_userid", "item": "ti_sku", "time": "collector_tstamp", "session": "domain_sessionid"},
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_columns_are_selected(tmp_path, text, expected):
    row = inspect_data(write_file(tmp_path, text))
    assert {role: row[f"{role}_column"] for role in expected} == expected


@pytest.mark.parametrize("features", [["user_feature_0"], ["user_feature_0", "user_feature_1", "user-item_affinity_0"]])
def test_each_impression_without_a_user_column_is_a_user(tmp_path, features):
    frame = pd.DataFrame({"item_id": [4, 5, 4], "position": [1, 2, 3], "click": [1, 0, 0], "propensity_score": 0.0125})
    settings = write_file(tmp_path, frame.assign(**dict.fromkeys(features, "81ce")).to_csv())
    assert read_rows(settings) == [("row 1", "4", True), ("row 2", "5", False), ("row 3", "4", False)]
    settings = write_file(tmp_path, "item,basket,shop\na,7,x\nb,7,x\n", columns={"user": "none"})
    assert read_rows(settings) == [("session 7", "a", True), ("session 7", "b", True)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$19.99", "NaN", "3"], [19.99, 0, 3]),
        (["2.500", "19,99", "1.200.000"], [2500, 19.99, 1.2e6]),
        (["2.500", "3"], [2.5, 3]),
    ],
)
def test_value_column_is_read_whatever_its_first_cells(tmp_path, cells, expected):
    text = "user;item;click;value\n" + "".join(f"u;a;1;{cell}\n" for cell in cells)
    assert load_log(write_file(tmp_path, text)).value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("time", ["2023-11-14 22:13:20 UTC", "2023-11-14 22:13:21.5 UTC"], [0, 1.5]),
        ("time", ["2023-11-14 22:13:20.25 UTC", "2023-11-14 22:13:21 UTC"], [0.25, 1]),
        (
            "time",
            ["14/11/2023 22:13:20", "14/11/2023 22:13:21.5", "14/11/2023 22:14", "15/11/2023"],
            [0, 1.5, 40, 6400],
        ),
        ("date,time", ["2023-11-14,22:13:20", "2023-11-14,10:14 PM", "2023-11-15,0:01"], [0, 40, 6460]),
    ],
)
def test_times_may_differ_in_precision(tmp_path, header, cells, expected):
    text = f"user,item,{header}\n" + "".join(f"u,a,{cell}\n" for cell in cells)
    assert (load_log(write_file(tmp_path, text)).time - EPOCH).tolist() == expected


def make_purchases(row_count=600):
    rng = np.random.default_rng(0)
    columns = {"user": rng.integers(30, size=row_count), "item": rng.integers(200, size=row_count), "click": 1}
    return pd.DataFrame(columns | {"time": EPOCH + 60 * np.arange(row_count), "value": rng.lognormal(3, 1, row_count)})


@pytest.mark.parametrize(
    ("role", "value", "count"),
    [
        ("value", 4006381333931, 1),
        ("value", 40063813, 30),
        ("time", 0, 1),
        ("time", 0, 400),
        ("time", EPOCH // 10, 1),
        ("time", 253402214400, 1),
    ],
)
def test_outlier_is_reported_and_can_be_dropped_or_kept(role, value, count):
    frame = make_purchases()
    frame.loc[7 : 6 + count, [role, "user", "item"]] = value, 99, 999
    with pytest.raises(UserError, match=rf"row 8: the {role} '{value}.*1 of {count}\).*data.outliers=drop") as error:
        load_log(Data(), frame)
    row = inspect_data(Data(), frame)
    assert (row["rows"], row["problem"]) == (600, str(error.value))
    assert (
        load_log(Data(outliers="drop"), frame).fingerprint()
        == load_log(Data(), frame.query("user != 99")).fingerprint()
    )
    assert len(load_log(Data(outliers="keep"), frame).user) == 600


@pytest.mark.parametrize("seed", range(5))
def test_heavy_tails_and_relative_clocks_have_no_outliers(seed):
    rng, frame = np.random.default_rng(seed), make_purchases(20_000)
    for values, times in [
        (rng.pareto(1.2, len(frame)), rng.uniform(8.2e8, 1.8e9, len(frame))),
        (rng.lognormal(0, 4, len(frame)), np.arange(len(frame)) * 10**9),
        (rng.choice([0, 1, 5000], len(frame), p=[0.5, 0.49, 0.01]), np.arange(len(frame))),
    ]:
        assert len(load_log(Data(), frame.assign(value=values, time=times)).user) == len(frame)


def test_total_row_of_an_items_file_is_not_an_item(tmp_path):
    (tmp_path / "items.csv").write_text("item,title,price\na,One,1\nsum,Sum,2\nb,,4\nTotal,,7\n")
    log = load_log(write_file(tmp_path, "user,item\nu,a\n", items=str(tmp_path / "items.csv")))
    assert log.items["item"].to_pylist() == ["a", "b", "sum"]


def test_item_dates_are_parsed_and_mixed_columns_are_reported(tmp_path):
    (tmp_path / "items.csv").write_text("item,price,added,sold\na,1,13/01/2020,01/02/2020\nb,ask,,\nc,4,02/03/2021,\n")
    log = load_log(write_file(tmp_path, "user,item\nu,a\n", items=str(tmp_path / "items.csv")))
    assert log.items["added"].to_pylist() == [pd.Timestamp("2020-01-13"), None, pd.Timestamp("2021-03-02")]
    assert log.items["sold"][0].as_py() == "01/02/2020"
    assert "price is read as text, as 'ask' is not a number" in log.reading


def test_later_log_is_joined_in_the_time_unit_of_the_first():
    log, later = (
        load_log(Data(), pd.DataFrame({"user": [1], "item": 1, "time": time})) for time in (EPOCH, 18 * 10**11)
    )
    assert joined(log, later)[0].time.tolist() == [EPOCH, 18 * 10**8]


def test_inspect_reports_the_error_of_training():
    frame = make_purchases().assign(time=EPOCH)
    config = load_config(None, {"data.source": "DataFrame", "split.by": "time"})
    log = load_log(config.data, frame)
    with pytest.raises(UserError) as error:
        prepare(log, settled(config, log))
    assert rllib_rec.inspect(frame, {"split.by": "time"})["problem"].item() == str(error.value)
    assert rllib_rec.inspect(frame, {"split.by": "random"})["problem"].item() is None


# Files that are now read differently, with the fingerprints that release format 2 recorded for them.
FORMAT_2_FINGERPRINTS = {
    "user,item,quantity\nu,a,1\nu,b,-1\n": "605ecf2c9b999e6213a97ea6a24cfd72029d8e9f755044f7e7ce513e0882a795",
    "user,item,event_type,event_value\nu,a,rating,1\nu,b,rating,5\n": (
        "89d9ed7bfe5bd2afd0a935133739c3ec25e34ba0a83221f81ff9ea08d4ebcf9e"
    ),
    "user,item,click,value,propensity\nu,a,1,$2,NaN\nu,b,0,3,0.5\n": (
        "6d60e0f562a8a05fc94268651a97072d2dacf5f41bdcb2a240f5f7dbfdf05c77"
    ),
    "user_id,domain_userid,session_id,item\n,c,s,a\n": (
        "c32b48bf9fd2f038cce85abba18ab916a0bb416aaf5c7b0a55ae89d50cb89356"
    ),
    "user,item,date,time_ms\nu,a,20231114,1700000000123\n": (
        "a28e46b319a9782702a0526b6fe9499bd2ccdabc1db63276240efc22066adb4d"
    ),
    "user,item,time\nu,a,0\nu,b,1700000000\nu,c,1700000000000\n": (
        "b66566c5b001f23a23fd4034a82ee0f22f278d8468fff546d53f0502b439a849"
    ),
    "user;item;rating\nu;4.00638E+12;2.500\nu;b;1,5\n": (
        "e99af602ebaab32aea95b6dfac12f5987e2661b6ceb1dbb99560d1b65904cc08"
    ),
    "item,propensity,user_feature_0\na,0.5,x\n": "3cc3369ee1a34c110088218d702d54f4b37f24645daa91d5604fd8e345e076b1",
    "user,item,status\nu,a,returned\nu,b,shipped\n": "605ecf2c9b999e6213a97ea6a24cfd72029d8e9f755044f7e7ce513e0882a795",
    '{"user": 1, "item": 2, "data": {"rating": 5}}\n': (
        "1829f3f1899d265df99f65d08ceed0f84c8c193718c551e5540519dc9b46a268"
    ),
}


@pytest.mark.parametrize(("text", "fingerprint"), FORMAT_2_FINGERPRINTS.items(), ids=lambda value: value[:24])
def test_file_of_a_stored_run_is_still_recognized(tmp_path, text, fingerprint):
    assert original_log(write_file(tmp_path, text), fingerprint).fingerprint() == fingerprint
    assert original_log(write_file(tmp_path, re.sub(r"\b[ab2]\b", "9", text)), fingerprint) is None
