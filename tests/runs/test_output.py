import csv
import io

import pyarrow as pa

from rllib_rec.runs.output import spreadsheet_safe, write_tables


def test_csv_takes_lists_and_keeps_formulas_in_any_place_as_text():
    columns = {"=name": [["a", "é"], None], "pair": [{"n": 1}, None], "kind": pa.array(["=1", "b"]).dictionary_encode()}
    write_tables([pa.table(columns)], file := io.BytesIO(), "csv")
    assert list(csv.reader(io.StringIO(file.getvalue().decode()))) == [
        ["'=name", "pair", "kind"],
        ['["a", "é"]', '{"n": 1}', "'=1"],
        ["", "", "b"],
    ]


def test_the_guard_keeps_distinct_values_distinct():
    table = spreadsheet_safe(pa.table({"id": ["@i4", "'@i4", "'tis"]}))
    assert table["id"].to_pylist() == ["'@i4", "''@i4", "'tis"]
