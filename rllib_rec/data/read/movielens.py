"""What MovieLens's files are called and how they are fetched."""

import os
import sys
import zipfile
from pathlib import Path
from typing import cast

import pyarrow as pa

from rllib_rec.data.read.files import File, reading
from rllib_rec.data.read.values import NO_GENRE
from rllib_rec.errors import UserError

PUBLISHER = "https://files.grouplens.org/datasets/movielens/"
CHECKSUMS = {"ml-100k": "md5:0e33842e24a9c977be4e0107933c0723", "ml-1m": "md5:c4d9eecfca2ab87c1945afe126590906"}
TITLES_OF = {"ratings.dat": "movies.dat", "ratings.csv": "movies.csv", "u.data": "u.item", "ml-100k.inter": "u.item"}

FIRST_FLAG = 5
FLAGGED_GENRES = (
    *(NO_GENRE, "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary", "Drama"),
    *("Fantasy", "Film-Noir", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi", "Thriller", "War"),
    "Western",
)


def ratings_in(path: Path) -> File:
    """The ratings file of a folder or a zip, at its top or in its only subfolder."""
    with reading(path):
        top: File = path if path.is_dir() else zipfile.Path(path)
        inner = [entry for entry in top.iterdir() if entry.is_dir() and entry.name != "__MACOSX"]
        for folder in [top, *inner] if len(inner) == 1 else [top]:
            for name in TITLES_OF:
                if (folder / name).is_file():
                    return folder / name
    raise UserError(
        f"{path} has no Parquet parts and none of MovieLens's files ({', '.join(TITLES_OF)}). "
        "Give the path of the log file itself."
    )


def titles_beside(ratings: File) -> File | None:
    return _beside(ratings, TITLES_OF[ratings.name]) if ratings.name in TITLES_OF else None


def titles_encoding(titles: File) -> str | None:
    """100K and 1M are Latin-1, while 10M and MovieTweetings use the same name for UTF-8."""
    if titles.name not in ("u.item", "movies.dat"):
        return None
    with reading(titles):
        content = titles.read_bytes()
    return "utf-8" if content.decode(errors="ignore").encode() == content else "latin-1"


def flagged_genres(columns: list[pa.Array]) -> pa.Array:
    """u.item has a column of 0 and 1 for each genre, the first of which stands for none."""
    rows = zip(*(column.to_pylist() for column in columns[FIRST_FLAG + 1 :]), strict=True)
    genres = [[name for name, flag in zip(FLAGGED_GENRES[1:], row, strict=True) if flag == "1"] for row in rows]
    return pa.array(genres, pa.list_(pa.string()))


def _beside(file: File, name: str) -> File | None:
    neighbour = cast(File, file.parent) / name
    return neighbour if neighbour.is_file() else None


def cache_folder() -> Path:
    import pooch

    return Path(os.environ.get("RLLIB_REC_CACHE") or pooch.os_cache("rllib-rec")).expanduser()


def fetch(name: str) -> Path:
    """The publisher's archive, from the cache if it is there and whole."""
    import pooch

    cache = cache_folder()
    archive, url = cache / f"{name}.zip", f"{PUBLISHER}{name}.zip"
    by_hand = f"Download {url} yourself and put it at {archive}, or give its path as the data."

    def download(url: str, output: str, owner: object) -> None:
        print(f"Downloading {url} to {archive}", file=sys.stderr)
        pooch.HTTPDownloader(timeout=20)(url, output, owner)

    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(url, CHECKSUMS[name], archive.name, cache, downloader=download)
    except OSError as error:
        raise UserError(f"Could not download {name} ({type(error).__name__}). {by_hand}") from error
    except ValueError as error:
        raise UserError(f"The download of {name} does not have the published checksum. {by_hand}") from error
    return archive
