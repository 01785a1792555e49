"""Made-up rows in MovieLens's layouts, and a loopback server in place of its publisher."""

import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from rllib_rec.config.data import Data
from rllib_rec.data.read import movielens
from rllib_rec.data.sources import load_log
from rllib_rec.errors import UserError

TITLE = '"Café" Nights: Again (1999)'
LAYOUTS = {
    "ml-1m": {
        "ratings.dat": b"1::20::5::978300760\n1::3::2::978300000\n",
        "movies.dat": f"3::{TITLE}::Action|Western\n20::Other::Drama\n".encode("latin-1"),
    },
    "ml-10m": {
        "ratings.dat": b"1::20::5::978300760\n1::3::2::978300000\n",
        "movies.dat": f"3::{TITLE}::Action|Western\n".encode(),
        "tags.dat": b"",
    },
    "ml-100k": {
        "u.data": b"1\t20\t5\t978300760\n1\t3\t2\t978300000\n",
        "u.item": f'3|"""Café"" Nights: Again (1999)"|01-Jan-1999||url|0|1|{"0|" * 16}1\n'.encode("latin-1"),
    },
    "ml-latest": {
        "ratings.csv": b"userId,movieId,rating,timestamp\r\n1,20,5.0,978300760\r\n1,3,2.0,978300000\r\n",
        "movies.csv": 'movieId,title,genres\r\n3,"""Café"" Nights: Again (1999)",Action|Western\r\n'.encode(),
    },
}


def make_archive(parent, name):
    (parent / name).mkdir()
    for file, content in LAYOUTS[name].items():
        (parent / name / file).write_bytes(content)
    return Path(shutil.make_archive(str(parent / name), "zip", parent, name))


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    archive = make_archive(tmp_path, "ml-1m")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(movielens, "PUBLISHER", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setitem(movielens.CHECKSUMS, "ml-1m", f"md5:{hashlib.md5(archive.read_bytes()).hexdigest()}")
    monkeypatch.setenv("RLLIB_REC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield archive
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_folder_its_zip_and_its_ratings_file_bring_titles(tmp_path, name):
    archive = make_archive(tmp_path, name)
    for source in (archive, tmp_path / name, tmp_path / name / next(iter(LAYOUTS[name]))):
        log = load_log(Data(source=str(source)))
        assert log.items.to_pylist()[0] == {"item": "3", "title": TITLE, "genres": ["Action", "Western"]}
        assert (log.item.tolist(), log.rating.tolist()) == ([0, 1], [2, 5])
    assert load_log(Data(source=str(archive), items="none")).items.column_names == ["item"]


def test_a_name_is_downloaded_once(publisher, capsys):
    first = load_log(Data(source="ml-1m"))
    publisher.unlink()
    assert load_log(Data(source="ml-1m")).fingerprint() == first.fingerprint()
    assert first.rating.tolist() == [2, 5]
    assert capsys.readouterr().out == ""


def test_a_download_with_another_checksum_is_not_kept(publisher, tmp_path):
    publisher.write_bytes(b"a login page")
    with pytest.raises(UserError, match="checksum"):
        load_log(Data(source="ml-1m"))
    assert list((tmp_path / "cache").iterdir()) == []


def test_a_failed_download_says_where_to_put_the_file(publisher, tmp_path):
    by_hand, cached = publisher.rename(tmp_path / "by-hand.zip"), tmp_path / "cache" / "ml-1m.zip"
    with pytest.raises(UserError, match="Could not download") as refusal:
        load_log(Data(source="ml-1m"))
    assert f"put it at {cached}" in str(refusal.value)
    by_hand.rename(cached)
    assert load_log(Data(source="ml-1m")).rating.tolist() == [2, 5]
