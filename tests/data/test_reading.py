import csv
import gzip
import io
import json
from types import SimpleNamespace

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rllib_rec.config.data import Data
from rllib_rec.data.log import latest_of_pairs
from rllib_rec.data.read import assemble, files, memory
from rllib_rec.data.sources import absolute_source, load_log
from rllib_rec.errors import UserError
from tests.data.support import inspect_data

HEADER = "user_id,item_id,rating,time\n"
BODY = "zoé,007,4.5,2024-01-13\nzoé,7,2,2024-01-02\nNA,7,1,2024-03-04\nNA,x9,3.5,2023-12-25\nNA,7,5,2024-02-03\n"
CLEAN = HEADER + BODY
EXPECTED = [("NA", "x9", 3.5), ("NA", "7", 1), ("zoé", "7", 2), ("zoé", "007", 4.5)]


def rows_of(log):
    log = log.take(latest_of_pairs(log.user, log.item))
    users, items = log.users["user"].take(log.user), log.items["item"].take(log.item)
    ratings = [None] * len(users) if log.rating is None else log.rating.tolist()
    return list(zip(users.to_pylist(), items.to_pylist(), ratings, strict=True))


def clean_frame():
    return pd.read_csv(io.StringIO(CLEAN), dtype={"item_id": str}, keep_default_na=False, parse_dates=["time"])


def each_line(change, text=CLEAN):
    return "".join(change(line) + "\n" for line in text.splitlines())


def dated(spelling):
    frame = clean_frame()
    return frame.assign(time=frame["time"].dt.strftime(spelling)).to_csv(index=False)


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return rows_of(load_log(Data(source=str(tmp_path / name), **options)))

    return read


@pytest.mark.parametrize(
    ("content", "expected"),
    [("0,1,2,3\n5,6,4,978300760\n", [("5", "6", 4)]), ("0,1,2\n5,6,4\n", [("0", "1", 2), ("5", "6", 4)])],
)
def test_column_numbers_are_a_header_only_where_they_cannot_be_a_row(read, content, expected):
    assert read(content) == expected


SAME = {
    "clean": CLEAN,
    "no header": BODY,
    "numbered columns": "0,1,2,3\n" + BODY,
    "byte-order mark": "\ufeff" + BODY,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "tabs": BODY.replace(",", "\t"),
    "colons": BODY.replace(",", "::"),
    "colons and clocks": dated("%Y-%m-%d %H:%M:%S").replace(",", "::"),
    "aligned spaces": each_line(lambda line: f" {line.replace(',', '   ')} "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas, no header": BODY.replace(",", ";").replace(".", ","),
    "decimal commas, spaces": BODY.replace(",", " ").replace(".", ","),
    "loud header": " USER ID , Item-ID ,RATING, Time \n" + BODY,
    "recbole": ("user_id:token,item_id:token,rating:float,timestamp:float\n" + BODY).replace(",", "\t"),
    "reversed": each_line(lambda line: ",".join(line.split(",")[::-1])),
    "quoted and padded": each_line(lambda line: '"' + line.replace(",", '", "') + '"'),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,,\n,\n"),
    "title": "Ratings by user and item\nExported,2024\n\n" + CLEAN,
    "padded title, no header": "My ratings,,,\n" + BODY,
    "title between spaces": "Ratings by user and item\n" + CLEAN.replace(",", " "),
    "trailing separators": HEADER + each_line(lambda line: line + ",", BODY),
    "reviews": HEADER.strip() + ",review\n" + each_line(lambda line: line + ',"so,\n""so"""', BODY),
    "separate accent": CLEAN.replace("é", "e\u0301", 1),
    **{
        spelling: dated(spelling)
        for spelling in [
            *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%m/%d/%y %I:%M %p", "%Y/%m/%d", "%Y%m%d"),
            *("%d %b %Y", "%B %d, %Y", "%Y-%m-%dT%H:%M:%S.%f+02:00", "%a, %d %b %Y %H:%M:%S +0000"),
        ]
    },
}


@pytest.mark.parametrize("spelling", SAME)
def test_every_spelling_gives_the_same_log(read, spelling):
    assert read(SAME[spelling]) == EXPECTED


@pytest.mark.parametrize("spelling", ["title", "reviews", "empty rows", "%m/%d/%Y", "%d/%m/%Y"])
def test_where_blocks_end_makes_no_difference(read, monkeypatch, spelling):
    monkeypatch.setattr(files, "BLOCK_CHARACTERS", 3)
    assert read(SAME[spelling]) == EXPECTED


def test_every_format_gives_the_same_log(read):
    frame = clean_frame()
    lines = frame.to_json(orient="records", lines=True, date_format="iso").replace('"7"', "7", 1)
    assert read(gzip.compress(CLEAN.encode()), "it's [1]*.CSV.GZ") == EXPECTED
    assert read(lines, "log.jsonl") == EXPECTED
    assert read(gzip.compress(lines.encode()), "log.gz") == EXPECTED
    assert read(frame.astype({"user_id": "category"}).to_parquet(), "log.parquet") == EXPECTED
    assert read(CLEAN.encode("utf-16"), encoding="utf-16") == EXPECTED
    assert read(CLEAN.replace(",", "→"), separator="→") == EXPECTED
    for same in (frame, frame.set_index("user_id"), frame.assign(item_id=["007", 7, "7", "x9", 7])):
        assert rows_of(load_log(Data(), same)) == EXPECTED


def test_whole_floats_in_a_frame_are_integer_ids_and_others_are_refused():
    assert rows_of(load_log(Data(), pd.DataFrame({"user": [1e15], "item": [2]}))) == [(f"{10**15}", "2", None)]
    with pytest.raises(UserError, match=r"row 2: the user '1\.5'"):
        load_log(Data(), pd.DataFrame({"user": [1, 1.5], "item": 2}))


@pytest.mark.parametrize(
    ("text", "columns", "expected"),
    [
        ("1 2\n1 3\n", {}, [("1", "2", None), ("1", "3", None)]),
        ("1,2,978300760\n1,3,978300000\n", {}, [("1", "3", None), ("1", "2", None)]),
        ("1,2,978300760,5\n1,3,978300000,4\n", {}, [("1", "3", 4), ("1", "2", 5)]),
        ("1,2,5,9\n1,3,4,8\n", {"time": "none", "rating": "none"}, [("1", "2", None), ("1", "3", None)]),
        ("9,1,5\n", {"user": "2", "item": "1"}, [("1", "9", 5)]),
        ("Wer;Was;Note\na;b;5\n", {"user": "wer", "item": "WAS", "rating": "3"}, [("a", "b", 5)]),
        ("username,user_id,title,movieId\nAnn,1,Up,2\n", {}, [("1", "2", None)]),
    ],
)
def test_columns(read, text, columns, expected):
    assert read(text, columns=columns) == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN + "\n\nann,8\n", {}, "line 9: expected 4 fields.*found 2"),
        (CLEAN + "ann,8,4,5,2024-01-01\n", {}, "line 7: expected 4 fields.*found 5"),
        ("A1,B2\n" + BODY, {}, "line 1: expected 4 fields"),
        (SAME["reviews"] + "ann,8,good,2024-01-01,\n", {}, "line 12: the rating 'good'"),
        (SAME["title"] + " \nann,,4,2024-01-01\n", {}, "line 11: the item is missing"),
        (CLEAN + "ann,8,NaN,2024-01-01\n", {}, "line 7: the rating 'NaN'"),
        (CLEAN + 'ann,8,"1,234",2024-01-01\n', {}, "line 7: the rating '1,234'"),
        (CLEAN + "ann,8,4,2024-02-30\n", {}, "line 7: the time '2024-02-30'"),
        (CLEAN + "ann,8,4,today\n", {}, "line 7: the time 'today'"),
        (dated("%d/%m/%Y") + "ann,8,4,01/31/2024\n", {}, "line 7: the time '01/31/2024'"),
        ('user,item,note\n1,2,ok\n1,3,"so\n1,4,ok\n', {}, "line 3: a double quote"),
        ('user,item,note\n1,3,"so\n' + "1,4,ok\n" * 400_000, {}, "line 2: a double quote"),
        ('user,item,note\n1,2,"a\nb"\n\n,,,,\n,\n1,2,c,,\n,3,c\n', {}, "line 8: the user is missing"),
        ('user\titem\tnote\n1\t3\t"so\n1\t4\tso"\n', {}, "line 2: a double quote"),
        ('user,item\n1,"3\n1,4"\n', {}, "line 2: the item .* stray double quote"),
        (CLEAN.encode("cp1252"), {}, "line 2: this is not utf-8.*data.encoding"),
        (CLEAN.encode("utf-16"), {}, "line 1: this is not utf-8.*data.encoding"),
        (HEADER.encode("utf-16-le"), {}, "data.encoding"),
        (CLEAN, {"encoding": "klingon"}, "not an encoding"),
        (CLEAN, {"separator": ";"}, "does not split into columns at ';'"),
        (CLEAN, {"separator": "\n"}, "data.separator"),
        (CLEAN, {"date_format": "%Q"}, "data.date_format"),
        (CLEAN, {"columns": {"user": "who"}}, "no column 'who'.*user_id, item_id"),
        (CLEAN, {"columns": {"user": "9"}}, "no column '9'"),
        (CLEAN, {"columns": {"user": "1", "item": "1"}}, "two roles"),
        ("who,what\n1,2\n", {}, "who, what.*data.columns.user"),
        ("user,item,grade\n1,2,5\n1,3,1\n2,3,5\n", {}, "grade may be it.*data.columns.rating"),
        ("user,item,rating,Rating\n1,2,3,4\n", {}, "more than one column"),
        ("1,2,3,4,5\n", {}, "no header"),
        ("1\n2\n", {}, "does not split"),
        (HEADER, {}, "no rows"),
        ("\n", {}, "is empty"),
        ('{"user": 1, "item": 2}\n\n{"user": 1,\n', {}, "line 3: .* not one JSON object"),
        ('{"user": 1, "item": 2}\n{"a": 1, "b": 2}\n', {}, "line 2: none of user, item"),
        (gzip.compress(CLEAN.encode())[:-12], {"name": "log.gz"}, "Cannot read"),
        (CLEAN, {"name": "log.parquet"}, "as Parquet"),
        (CLEAN, {"name": "log.zip"}, "not a zip"),
        (CLEAN, {"name": "log.xlsx"}, "as a spreadsheet"),
        (CLEAN, {"name": "log.csv.xz"}, "Cannot read"),
        (CLEAN, {"name": "log.csv.zst"}, "Cannot read"),
        (CLEAN, {"name": "log.csv.bz2"}, "Cannot read"),
        (CLEAN, {"name": "log.tar.gz"}, "Extract it"),
    ],
    ids=lambda value: "file" if isinstance(value, bytes) else str(value)[-30:],
)
def test_a_mistake_is_named(read, content, options, message):
    with pytest.raises(UserError, match=message):
        read(content, **options)


def test_dates_that_read_two_ways_need_a_format(read):
    text = "1,a,5,01/01/2024\n1,b,5,01/03/2024\n1,c,5,02/01/2024\n"
    with pytest.raises(UserError, match=r"line 2: the date '01/03/2024'.*%d/%m/%Y.*%m/%d/%Y"):
        read(text)
    assert [item for _, item, _ in read(text, date_format="%d/%m/%Y")] == ["a", "c", "b"]
    assert [item for _, item, _ in read(text, date_format="%m/%d/%Y")] == ["a", "b", "c"]


IDS = st.sampled_from(["1", "01", "2", "10", "a b", "a,b;c", 'say "x"', "é", "null", "#7"])


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(st.tuples(IDS, IDS, st.integers(1, 5), st.integers(0, 4)), min_size=1, max_size=40),
    separator=st.sampled_from(",;\t|"),
)
def test_agrees_with_a_dictionary_filled_in_order_of_time(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "random.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([HEADER.strip().split(","), *rows])
    latest = {}
    for user, item, rating, _ in sorted(rows, key=lambda row: (len(row[0].encode()), row[0], row[3])):
        latest.pop((user, item), None)
        latest[user, item] = rating

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "BLOCK_CHARACTERS", 64)
        patch.setattr(assemble, "SORT_ROWS", 7)
        log = load_log(Data(source=str(path)))
    assert rows_of(log) == [(*pair, rating) for pair, rating in latest.items()]


def test_indices_do_not_depend_on_the_order_of_rows():
    frame = clean_frame()
    assert load_log(Data(), frame[::-1]).fingerprint() == load_log(Data(), frame).fingerprint()


def test_inspect_says_what_was_understood():
    row = json.loads(json.dumps(inspect_data(Data(), clean_frame().assign(shop="north"))))
    assert "too sparse" in row.pop("problem")
    assert {name: value for name, value in row.items() if value is not None} == {
        **{"rows": 5, "users": 2, "items": 3, "likes": 2, "repeats_dropped": 1, "format": "DataFrame"},
        **{"user_column": "user_id", "item_column": "item_id", "rating_column": "rating"},
        **{"time_column": "time", "ignored_columns": "shop", "lowest_rating": 1, "highest_rating": 5},
        **{"like_rule": "rating above 3", "titles": 0, "repeats": False, "items_without_rows": 0},
    }


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz"])
def test_a_log_that_cannot_fit_is_refused_before_it_is_read(read, monkeypatch, name):
    text = "".join(f"{1000 + row * 7 % 8999},{100_000 + row * row % 9973}\n" for row in range(55_000)) + "bad\n"
    content = gzip.compress(text.encode()) if name.endswith(".gz") else text
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=1e6))
    with pytest.raises(UserError, match=r"about 5\d,\d{3} rows.*GB of memory"):
        read(content, name)
    monkeypatch.setattr(memory, "MAX_ROWS", 1000)
    with pytest.raises(UserError, match="the limit is 1,000"):
        read(content, name)


def test_paths_and_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert absolute_source("ml-1m") == "ml-1m"
    assert absolute_source("~draft.csv") == str(tmp_path / "~draft.csv")
    with pytest.raises(UserError, match=r"no file 'ml-1b'.*ml-1m"):
        load_log(Data(source="ml-1b"))
    with pytest.raises(UserError, match="path of the log file itself"):
        load_log(Data(source="."))


@pytest.mark.parametrize(("name", "expected"), [("Value", [2.5, 0]), ("price", None)])
def test_only_a_column_called_value_is_the_value_unasked(name, expected):
    log = load_log(Data(), pd.DataFrame({"user": 1, "item": [1, 2], "click": [1, 0], name: [2.5, 0]}))
    assert (None if log.value is None else log.value.tolist()) == expected
