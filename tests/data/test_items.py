import pandas as pd
import pyarrow as pa
import pytest

from rllib_rec.config.data import Data
from rllib_rec.data.sources import load_log
from rllib_rec.errors import UserError

LOG = pd.DataFrame({"user": "ann", "item": ["7", "007", "8"]})
EXPECTED = [
    {"item": "7", "title": "Été: One, Two", "genres": ["Drama", "War"]},
    {"item": "8", "title": None, "genres": []},
    {"item": "007", "title": "1984", "genres": []},
]


def catalogue(path, text=None):
    if text is not None:
        path.write_text(text, encoding="utf-8")
    return load_log(Data(items=str(path)), LOG).items.select(["item", "title", "genres"]).to_pylist()[:3]


@pytest.mark.parametrize(
    "text",
    [
        'movieId,title,genres\n7,"Été: One, Two",Drama|War\n007,1984,(no genres listed)\n9,Unrated,War\n',
        "Our films\n\nCategory;Name;ID\nDrama, War;Été: One, Two;7\n;1984;007\n",
        "7::Été: One, Two::Drama|War\n007::1984::\n",
        "7\t1999\tÉté: One, Two\tDrama|War\n007\t1956\t1984\t\n",
        "item_id:token\ttitle:token_seq\tclass:token_seq\n7\tÉté: One, Two\tDrama War\n007\t1984\t\n",
        '{"id": 7, "title": "Été: One, Two", "genres": ["Drama", "War"]}\n{"id": "007", "title": 1984}\n',
    ],
)
def test_titles_and_genres(tmp_path, text):
    assert catalogue(tmp_path / "items.txt", text) == EXPECTED


def test_parquet_with_lists_of_genres(tmp_path):
    pd.DataFrame(EXPECTED).to_parquet(tmp_path / "items.parquet")
    assert catalogue(tmp_path / "items.parquet") == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,title\n7,One\n7,Two\n", "line 3: item '7' is 'Two' here but 'One' above"),
        ("item,title\n7,One, Two\n", "line 2: expected 2 fields"),
        ("item,title\nA7,One\n", "names none of the log's items.*'A7'.*'7'"),
        ("ref,price\n7,3\n", "needs one item column.*data.items=none"),
        ("7,One,Ann Lee,Drama\n", "needs a header"),
        (None, "no file"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        catalogue(tmp_path / "items.csv", text)


def test_columns_keep_their_types_and_a_named_file_with_features_is_the_catalogue(tmp_path):
    (path := tmp_path / "items.csv").write_text(
        'item,price,zip,labels,vector,added,category\n7,"1,5",01,a|b,"[0.5, 1]",2024-01-31,toy\n1,NA,02,a,,,toy\n'
    )
    log = load_log(Data(items=str(path)), LOG)
    assert log.items["item"].to_pylist() == ["7", "8", "007", "1"]
    assert log.items["listed"].to_pylist() == [True, False, False, True]
    assert log.items.to_pylist()[0] == {
        **{"item": "7", "genres": ["toy"], "price": 1.5, "zip": "01", "labels": ["a", "b"], "vector": [0.5, 1]},
        **{"added": pd.Timestamp("2024-01-31"), "category": "toy", "listed": True},
    }
    assert log.fingerprint() == load_log(Data(), LOG).fingerprint()
    path.write_text("item,title\n7,One\n1,Two\n")
    assert load_log(Data(items=str(path)), LOG).items.to_pydict() == {
        "item": ["7", "8", "007"],
        "title": ["One", None, None],
        "listed": [True, False, False],
    }
    log = load_log(Data(items=str(path)), LOG, pa.chunked_array([["8", "1"]]))
    assert log.items.to_pylist()[3:] == [{"item": "1", "title": "Two", "listed": True}]
    assert "2 items are not in data.items" in log.reading


def test_a_file_found_beside_the_ratings_adds_no_items(tmp_path):
    (tmp_path / "ratings.dat").write_text("1::7::5::978300760\n")
    (tmp_path / "movies.dat").write_text("7::Été::War\n8::Two::War\n9::Three::Drama\n", encoding="utf-8")
    assert load_log(Data(source=str(tmp_path))).items.to_pylist() == [{"item": "7", "title": "Été", "genres": ["War"]}]
