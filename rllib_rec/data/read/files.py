"""A file, plain, compressed or inside a zip, as text; and the DuckDB that parses it."""

import glob
import io
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from compression import bz2, gzip, lzma, zlib, zstd
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from rllib_rec.errors import UserError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

File = Path | zipfile.Path

BLOCK_CHARACTERS = 1 << 20
THREADS = 2
CODECS = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zst": zstd, ".zstd": zstd}


@contextmanager
def reading(file: File) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {file}: {reason}. Check that it is whole and yours to read.") from error


def text_blocks(file: File, encoding: str, size: int | None = None, skip: int = 0) -> Iterator[str]:
    """Whole lines, some at a time, after the first `skip`. Every line ends in a line feed."""
    line = 1 + skip
    with reading(file), file.open("rb") as raw:
        stream = codec.open(raw) if (codec := _get_codec(file)) else raw
        try:
            # Escaping bad bytes postpones the error to where their line is known.
            with io.TextIOWrapper(stream, encoding, errors="surrogateescape") as text:
                for _ in range(skip):
                    text.readline()
                while block := text.read(size or BLOCK_CHARACTERS) + text.readline():
                    if not block.isascii():
                        block.encode()
                    yield block.removeprefix("\ufeff") + ("" if block.endswith("\n") else "\n")
                    line += block.count("\n")
        except LookupError as error:
            raise UserError(f"{encoding!r} is not an encoding. Try --set data.encoding=cp1252.") from error
        except UnicodeError as error:
            if isinstance(error, UnicodeEncodeError):
                line += block.count("\n", 0, error.start)
            raise UserError(
                f"{file}, line {line}: this is not {encoding} text. Save the file as UTF-8 CSV, or name its "
                "encoding, as in --set data.encoding=cp1252 or --set data.encoding=utf-16."
            ) from error


def lines_of(blocks: Iterable[str]) -> Iterator[str]:
    return (line for block in blocks for line in io.StringIO(block))


def estimate_lines(file: File, head: str) -> int:
    """From the size of the file and of its first lines."""
    size = file.stat().st_size if isinstance(file, Path) else file.root.getinfo(file.at).file_size
    stored = codec.compress(head.encode()) if (codec := _get_codec(file)) else head.encode()
    return size * head.count("\n") // len(stored)


@contextmanager
def scratch_copy(blocks: Iterable[str]) -> Iterator[Path]:
    """DuckDB takes neither zips, nor most encodings, nor mixed line ends, so it is given plain UTF-8."""
    try:
        with tempfile.TemporaryDirectory(prefix="rllib-rec-") as folder:
            with (path := Path(folder, "text")).open("wb") as copy:
                copy.writelines(block.encode() for block in blocks)
            yield path
    except OSError as error:
        raise UserError(
            f"Cannot make a scratch copy of the text: {error}. Set TMPDIR to a folder with room."
        ) from error


@contextmanager
def database(what: str) -> Iterator[DuckDBPyConnection]:
    import duckdb

    try:
        with _engine().cursor() as connection:
            try:
                yield connection.execute(f"SET enable_progress_bar = false; SET threads = {THREADS}")
            finally:
                connection.execute("SET threads = 1")
    except duckdb.Error as error:
        raise UserError(f"Cannot read {what}: {str(error).splitlines()[0][:300]}. Export it again.") from error


@cache
def _engine() -> DuckDBPyConnection:
    """It fetches no extension, keeps no file, and has threads only while it reads."""
    import duckdb

    off = dict.fromkeys(
        ["autoinstall_known_extensions", "autoload_known_extensions", "enable_external_file_cache"], False
    )
    return duckdb.connect(config={**off, "temp_directory": "", "threads": 1})


def literal(path: Path) -> str:
    """A name that DuckDB takes for this one file, and never for a URL or a pattern."""
    name = path.absolute().as_posix()
    if "\\" in name and glob.escape(name) != name:
        raise UserError(f"{path} has a backslash and one of * ? [ in its name, which cannot be read. Rename it.")
    return glob.escape(name)


def get_only_member(archive: Path) -> zipfile.Path:
    """Return the one file of a zip archive, ignoring the metadata that macOS adds."""
    with reading(archive):
        root = zipfile.Path(archive)
    names = [name for name in root.root.namelist() if not re.search(r"/$|^__MACOSX/|(^|/)\.", name)]
    if len(names) != 1:
        raise UserError(
            f"{archive} holds {len(names)} files, not one. Extract it and give the path of the file itself."
        )
    return root / names[0]


def _get_codec(file: File) -> ModuleType | None:
    return CODECS.get(file.suffix.lower())
