"""Workbooks, compressed files and nested records, for every reader."""

import json
from compression import bz2, gzip, lzma, zstd
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rllib_rec.config import Config
from rllib_rec.data.sources import load_log
from rllib_rec.data.split import Partition
from rllib_rec.errors import UserError
from rllib_rec.evaluation.lists import read_lists
from tests.data.support import inspect_data, make_workbook, make_zip, read_rows, write_file


def format_csv(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows).encode()


def format_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def to_records(rows):
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def make_open_document(rows):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    body = "".join(f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>" for row in rows)
    content = f'<office:spreadsheet><table:table table:name="Data">{body}</table:table></office:spreadsheet>'
    media_type = "application/vnd.oasis.opendocument.spreadsheet"
    return make_zip({"mimetype": media_type, "content.xml": content, "META-INF/manifest.xml": "<manifest:manifest/>"})


ENCODERS = {
    "ods": make_open_document,
    "csv.gz": lambda rows: gzip.compress(format_csv(rows)),
    "csv.bz2": lambda rows: bz2.compress(format_csv(rows)),
    "csv.xz": lambda rows: lzma.compress(format_csv(rows)),
    "CSV.ZST": lambda rows: zstd.compress(format_csv(rows[:2])) + zstd.compress(format_csv(rows[2:])),
    "jsonl.zst": lambda rows: zstd.compress(format_json_lines(to_records(rows)).encode()),
    "json": lambda rows: json.dumps(to_records(rows), indent=2),
    "csv.zip": lambda rows: make_zip({"data/a.csv": format_csv(rows), "__MACOSX/._a.csv": ""}),
    "xlsx": lambda rows: make_workbook({"Notes": [["Exported by", "Ann"]], "Data": [["Report"], [], *rows]}),
    "xlsx.zip": lambda rows: make_zip({"a.xlsx": make_workbook({"Data": rows})}),
}


@pytest.mark.parametrize("suffix", ENCODERS)
def test_every_reader_takes_every_format(tmp_path, suffix):
    def write_table(name, rows):
        return write_file(tmp_path, ENCODERS[suffix](rows), f"{name}.{suffix}")

    settings = write_table("log", [["user", "item", "rating"], [1, "007", 4.5], [1, 7, 2], [2, 7, 5]])
    assert read_rows(settings) == [("1", "007", True), ("1", "7", False), ("2", "7", True)]
    items = write_table("items", [["item", "title"], [7, 1984], ["007", "Été"]]).source
    log = load_log(settings.model_copy(update={"items": items}))
    assert log.items["title"].to_pylist() == ["1984", "Été"]
    lists = read_lists(write_table("lists", [["user", "rank", "item"], [1, 2, "007"], [1, 1, 7]]).source)
    assert lists["item"].tolist() == ["7", "007"]
    test = write_table("test", [["user", "item", "rating"], [2, "007", 5], [2, "x", 1]]).source
    partition = Partition(log, Config(data=settings, split={"by": "random", "test": test}), "train")
    assert partition.ids()[1].take(partition.cases("test").positives.item).to_pylist() == ["007"]


RETAIL = ["Invoice", "StockCode", "Description", "Quantity", "InvoiceDate", "Price", "Customer ID", "Country"]
YEAR_1 = [
    [489434, 85048, "LAMP", 12, datetime(2009, 12, 1, 7, 45), 6.95, 13085, "UK"],
    [489434, "79323P", "MUG", 1, datetime(2009, 12, 1, 7, 45), 6.75, 13085, "UK"],
    [489435, 85048, None, 2, datetime(2009, 12, 1), 6.95, None, "UK"],
]
YEAR_2 = [["C536379", 85048, "LAMP", -12, datetime(2010, 12, 1, 9, 41), 6.95, 13085, "UK"]]


@pytest.mark.parametrize("second_header", [[RETAIL], []])
def test_several_sheets_of_orders_are_concatenated_only_if_named(tmp_path, second_header):
    workbook = make_workbook({"Year 1": [RETAIL, *YEAR_1], "Year 2": [*second_header, *YEAR_2]})
    with pytest.raises(UserError, match=r"data.sheets=\[Year 1, Year 2\]"):
        load_log(write_file(tmp_path, workbook, "orders.xlsx"))
    with pytest.raises(UserError, match="no table in sheet 'Year 3'"):
        load_log(write_file(tmp_path, workbook, "orders.xlsx", sheets="Year 3"))
    settings = write_file(tmp_path, workbook, "orders.xlsx", sheets=["Year 1", "Year 2"], repeats=False)
    assert read_rows(settings) == [
        *[("13085", "85048", True), ("13085", "79323P", True), ("13085", "85048", False)],
        ("session 489435", "85048", True),
    ]
    assert load_log(settings).time.tolist() == [1259653500, 1259653500, 1291196460, 1259625600]
    assert inspect_data(settings)["likes"] == 2  # The return replaces the purchase.


def test_log_and_items_share_a_workbook_with_a_hidden_sheet(tmp_path):
    orders = [["user", "item"], ["ann", 1], [None, 2], ["bob", 1]]
    sheets = {"Old": orders[:2], "Orders": orders, "Products": [["item", "title"], [2, "Two"]]}
    content = make_workbook(sheets, hidden=["Old"], merged="A2:A3")
    settings = write_file(tmp_path, content, "shop.xlsx", items=str(tmp_path / "shop.xlsx"))
    assert read_rows(settings) == [("ann", "1", True), ("ann", "2", True), ("bob", "1", True)]
    assert load_log(settings).items["title"].to_pylist() == [None, "Two"]


@pytest.mark.parametrize(
    ("row", "message"),
    [([1, 2, "#DIV/0!"], "the rating '#DIV/0!'"), ([1, 12345678901234567, 4], "the item .* rounded")],
)
def test_invalid_cell_is_reported_with_sheet_and_row(tmp_path, row, message):
    workbook = make_workbook({"Log": [[], ["user", "item", "rating"], [1, 3, 5], [], row]})
    with pytest.raises(UserError, match=f"sheet 'Log', row 5: {message}"):
        load_log(write_file(tmp_path, workbook, "log.xlsx"))


def write_records(directory, records, suffix, **settings):
    if suffix == "jsonl":
        return write_file(directory, format_json_lines(records), "log.jsonl", **settings)
    pq.write_table(pa.Table.from_struct_array(pa.array(records)), sink := pa.BufferOutputStream())
    return write_file(directory, sink.getvalue().to_pybytes(), "log.parquet", **settings)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_nested_sessions_agree_with_a_loop(tmp_path, suffix):
    rng = np.random.default_rng(0)
    records = [
        {
            "session": session,
            "events": [
                {"aid": int(rng.integers(9)), "ts": 1659304800025 + step, "type": str(rng.choice(["clicks", "carts"]))}
                for step in range(rng.integers(5))
            ],
        }
        for session in range(300)
    ]
    expected = [(str(r["session"]), str(e["aid"]), e["type"] == "carts") for r in records for e in r["events"]]
    assert read_rows(write_records(tmp_path, records, suffix, like_events="carts")) == expected
    assert "carts, clicks" in inspect_data(write_records(tmp_path, records, suffix))["problem"]
    records[250]["events"] = [{"aid": 1, "ts": 1659304800025, "type": "carts"}, {"aid": 1, "type": "carts"}]
    with pytest.raises(UserError, match=r"(line|row) 251: the time is missing"):
        load_log(write_records(tmp_path, records, suffix))


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_analytics_export_with_item_lists_that_start_late(tmp_path, suffix):
    def make_event(second, name, item_ids, visitor="1.1"):
        return {
            **{"event_date": "20210131", "event_timestamp": (1612069510 + second) * 10**6, "event_name": name},
            "event_params": [{"key": "ga_session_id", "value": {"string_value": None, "int_value": 5}}],
            **{"user_id": None, "user_pseudo_id": visitor, "user_ltv": {"revenue": 0.0}},
            "items": [{"item_id": item_id, "item_name": "Mug", "price": 9.5, "quantity": 1} for item_id in item_ids],
        }

    records = [make_event(0, "page_view", [])] * 300
    records += [make_event(2, "purchase", ["a1", "a2"]), make_event(1, "view_item", ["a3", "(not set)"])]
    settings = write_records(
        tmp_path, [*records, make_event(3, "view_item", ["a1"], "2.2")], suffix, like_events="purchase"
    )
    assert read_rows(settings) == [("1.1", "a3", False), ("1.1", "a1", True), ("1.1", "a2", True), ("2.2", "a1", False)]
    row = inspect_data(settings)
    assert (row["user_column"], row["item_column"]) == ("user_pseudo_id", "items.item_id")
    assert "Skipped 301 rows without an item (page_view, view_item)" in row["notes"]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_item_is_a_property_of_some_events_and_in_a_list_of_others(tmp_path, suffix):
    def make_event(second, user, name, properties):
        return {
            **{"type": "track", "event": name, "userId": user, "anonymousId": "c1", "properties": properties},
            **{"timestamp": f"2024-01-01T00:00:0{second}.000Z", "receivedAt": "2024-01-02T00:00:00.000Z"},
        }

    records = [
        make_event(1, None, "Product Viewed", {"product_id": "p1", "sku": "s1", "value": 4}),
        make_event(2, "u1", "Order Completed", {"products": [{"product_id": "p2"}, {"product_id": "p3"}]}),
        make_event(3, "u1", "Product Viewed", {"product_id": "p4", "products": [{"product_id": "related"}]}),
    ]
    assert "which events" in inspect_data(write_records(tmp_path, records, suffix))["problem"]
    assert read_rows(write_records(tmp_path, records, suffix, like_events="Order Completed")) == [
        *[("c1", "p1", False), ("u1", "p2", True), ("u1", "p3", True), ("u1", "p4", False)]
    ]


def test_nested_fields_match_by_path_and_ambiguity_is_an_error(tmp_path):
    record = {"user": {"id": 12345678901234567890123}, "item": {"id": 2, "ID": 2}, "data": {"rating": 0}}
    assert read_rows(write_records(tmp_path, [record], "jsonl", like_above=-1)) == [
        ("12345678901234567890123", "2", True)
    ]
    with pytest.raises(UserError, match=r"could be the user: user and seller\.user_id"):
        load_log(write_records(tmp_path, [{"user": 1, "item": 2, "seller": {"user_id": 3}}], "jsonl"))
    records = [{"user": 1, "shown": [{"sku": "a"}], "bought": [{"sku": "b"}]}]
    with pytest.raises(UserError, match=r"more than one list.*shown, bought"):
        load_log(write_records(tmp_path, records, "jsonl"))
    assert read_rows(write_records(tmp_path, records, "jsonl", columns={"item": "bought.sku"})) == [("1", "b", True)]
