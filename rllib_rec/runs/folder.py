"""A folder on a disk or in S3, whose files appear whole or not at all, and are checked when read."""

import contextlib
import json
import os
import posixpath
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, cast

import pyarrow as pa
from pyarrow import fs

from rllib_rec.errors import UserError
from rllib_rec.runs import checksums

UNFINISHED = ".unfinished"
RUN_FILE, MODEL_RECORD = "run.json", "model.json"
# The pauses double from under a second, so this outlasts about half a minute of errors.
S3_ATTEMPTS = 7


class Damaged(UserError):
    """A stored file is not what was written."""


class Missing(Damaged, FileNotFoundError):
    pass


@dataclass(frozen=True)
class Folder:
    path: str
    s3: dict[str, str] | None = field(default=None, compare=False)
    """The client's options; None on a disk. Arrow's own client would forget its retries when sent to a worker."""
    root: Folder | None = field(default=None, compare=False, repr=False)
    """The folder that was opened, whose client and record its subfolders share."""

    @classmethod
    def at(cls, location: str | Path | Folder) -> Folder:
        if isinstance(location, Folder):
            return location
        scheme, is_uri, path = str(location).partition("://")
        if not is_uri:
            return cls(Path(location).expanduser().resolve().as_posix())
        if scheme != "s3" or "?" in path or "@" in path or "/" not in path.strip("/"):
            raise UserError(
                f"Cannot use {scheme}://...: give a path on a disk, or s3://BUCKET/PATH with S3's endpoint and keys in "
                "AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        # With another endpoint than Amazon's, Arrow must not ask Amazon for the bucket's region.
        if endpoint := os.environ.get("AWS_ENDPOINT_URL"):
            return cls(path.rstrip("/"), {"endpoint_override": endpoint})
        return cls(path.rstrip("/"), {"region": fs.resolve_s3_region(path.split("/")[0])})

    def __reduce__(self) -> tuple:
        return Folder, (self.path, self.s3, self.root)

    @cached_property
    def filesystem(self) -> fs.FileSystem:
        if self.root:
            return self.root.filesystem
        if self.s3 is None:
            return fs.LocalFileSystem()
        retries = fs.AwsStandardS3RetryStrategy(S3_ATTEMPTS)
        # A delayed open sends a small file in one request instead of three.
        return fs.S3FileSystem(retry_strategy=retries, allow_delayed_open=True, **self.s3)

    @property
    def is_local(self) -> bool:
        return self.s3 is None

    @property
    def parent(self) -> Folder:
        return Folder(posixpath.dirname(self.path), self.s3)

    def reopened(self) -> Folder:
        """With no memory of the record, which may have changed."""
        return Folder(self.path, self.s3)

    def __str__(self) -> str:
        return self.path if self.is_local else f"s3://{self.path}"

    def __truediv__(self, name: str) -> Folder:
        return Folder(f"{self.path}/{name}", self.s3, self.root or self)

    def exists(self) -> bool:
        return self.filesystem.get_file_info(self.path).type != fs.FileType.NotFound

    def names(self) -> list[str]:
        selector = fs.FileSelector(self.path, allow_not_found=True)
        return sorted(info.base_name for info in self.filesystem.get_file_info(selector))

    def files(self) -> list[str]:
        """At any depth, by their paths from here."""
        found = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=True))
        return sorted(posixpath.relpath(info.path, self.path) for info in found if info.is_file)

    def require_unused(self, *own_names: str) -> None:
        if self.filesystem.get_file_info(self.path).is_file or set(self.names()) - set(own_names):
            raise UserError(f"{self} already exists and is left as it is: choose another --out.")

    def read(self, name: str) -> bytes:
        try:
            content = self.read_unchecked(name)
        except FileNotFoundError, NotADirectoryError:
            raise self.missing(name) from None
        whole = checksums.matches(name, content) if name.endswith(checksums.KINDS) else True
        if whole is None and not (self.root or self)._is_format_1(f"{self.path}/{name}", content):
            raise self.damaged(name, "it has no checksum")
        if whole is False:
            raise self.damaged(name, "its checksum does not match")
        return content

    def read_unchecked(self, name: str) -> bytes:
        with self.filesystem.open_input_stream(f"{self.path}/{name}", compression=None) as stream:
            return stream.read()

    def _is_format_1(self, path: str, content: bytes) -> bool:
        """Only the record can tell a file that never had a checksum from one that lost it."""
        home, record = self._record
        listed = record.get("format_1", {}).get("files", {}).get(posixpath.relpath(path, home))
        return record.get("format_version") == 1 or listed == checksums.crc32(content)

    @cached_property
    def _record(self) -> tuple[str, dict[str, Any]]:
        """Of the run or model that this folder is in. A checkpoint lies three folders down."""
        for folder in (self, self.parent, self.parent.parent, self.parent.parent.parent):
            for name in (RUN_FILE, MODEL_RECORD):
                with contextlib.suppress(OSError, ValueError, TypeError):
                    return folder.path, dict(json.loads(folder.read_unchecked(name)))
        return self.path, {}

    def read_json(self, name: str) -> Any:
        """None if there is no such file."""
        try:
            content = self.read(name)
        except Missing:
            return None
        try:
            value = json.loads(content)
        except ValueError as error:
            raise self.damaged(name, error) from None
        return value.get(checksums.WRAPPED, value) if isinstance(value, dict) and value.pop("crc32", None) else value

    def damaged(self, name: str, cause: Exception | str) -> Damaged:
        return Damaged(f"{self}/{name} is damaged ({cause}): restore it from a copy.")

    def missing(self, name: str) -> Missing:
        return Missing(f"{self}/{name} is missing: restore it from a copy.")

    def write(self, name: str, content: bytes | pa.Buffer) -> None:
        """JSON, safetensors and Parquet get a checksum."""
        with self.writing(name) as file:
            for part in checksums.with_checksum(name, memoryview(content)):
                file.write(part)

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        path = f"{self.path}/{name}"
        if self.is_local:
            with whole_file(Path(path)) as file:
                yield file
            return
        # Arrow would upload whatever had been written when an error closed its stream.
        with tempfile.SpooledTemporaryFile(2**28) as draft:
            yield cast(BinaryIO, draft)
            draft.seek(0)
            with self.filesystem.open_output_stream(path, compression=None) as stream:
                shutil.copyfileobj(draft, stream)

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value).encode())

    def remove(self, name: str) -> None:
        info = self.filesystem.get_file_info(f"{self.path}/{name}")
        with contextlib.suppress(FileNotFoundError):
            if info.type != fs.FileType.NotFound:
                (self.filesystem.delete_file if info.is_file else self.filesystem.delete_dir)(info.path)

    def remove_unfinished(self) -> None:
        for name in self.names():
            if name.endswith(UNFINISHED):
                self.remove(name)


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """The file appears only once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{UNFINISHED}")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
