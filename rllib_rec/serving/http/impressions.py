"""The log of what was shown, as JSON lines. A row is written at once, and a later click changes one byte of it."""

import json
import os
import sqlite3
import time
import uuid
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rllib_rec.errors import UserError

ROW_START, LONGEST_ROW = b'{"user":', 1 << 16
# A pause of this many seconds ends a visit that the client gave no id.
VISIT_GAP = 1800


def visitor(user: str, session: str) -> str:
    return user or f"anonymous-{session}"


class ImpressionLog:
    def __init__(self, path: str | Path, has_propensities: bool) -> None:
        path = Path(path).expanduser()
        if path.suffix != ".jsonl" or path.parts[0] == "s3:":
            raise UserError(
                f"Impressions go to a file of JSON lines on a disk: give a name ending in .jsonl, not {path}."
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        with path.open("rb") as file:
            first = file.readline(LONGEST_ROW)
        if first and not (first.startswith(ROW_START) and b',"position":' in first):
            raise UserError(f"{path} is not a log of impressions, so it is left as it is: choose another file.")
        if first and (b',"propensity":' in first) != has_propensities:
            raise UserError(
                f"{path} was logged with another kind of --explore, and rows must be alike: choose another file."
            )
        # A file that is open for appending cannot be changed in place.
        self.appending, self.changing = path.open("ab", buffering=0), path.open("r+b", buffering=0)
        # Unnamed, the database is a temporary file, so that memory does not grow with the log.
        self.index = sqlite3.connect("", check_same_thread=False)
        self.index.executescript(
            "pragma journal_mode=off;"
            "create table shown (user, item, offset, likes, primary key (user, item)) without rowid;"
            "create table visits (user primary key, session, time) without rowid;"
        )

    def record(
        self, user: str, session: str, liked: Sequence[str], items: Sequence[str], propensities: Sequence[float | None]
    ) -> str:
        """Take the clicks among the items `liked` in the request's feedback, and log its list. Returns the session."""
        now, likes = time.time(), Counter(liked)
        session = session or self._session_of(user, now)
        user = visitor(user, session)
        for item, count in likes.items():
            self.click(user, item, count)
        text, places, (who, visit) = "", [], map(json.dumps, (user, session))
        for position, (item, propensity) in enumerate(zip(items, propensities, strict=True), 1):
            text += f'{{"user":{who},"item":{json.dumps(item)},"click":'
            places.append(len(text))
            known = f',"propensity":{propensity}' if propensity else ""
            text += f'0,"time":{now:.3f},"session":{visit},"position":{position}{known}}}\n'
        start = self._append(text.encode())
        rows = [(user, item, start + place, likes[item]) for item, place in zip(items, places, strict=True)]
        self.index.executemany("replace into shown values (?, ?, ?, ?)", rows)
        return session

    def click(self, user: str, item: str, likes: float = float("inf")) -> bool:
        """Mark the latest impression of `item` to `user`, if there is one.

        Feedback is sent again with each request, so it is news only with more `likes` than when the item was shown.
        """
        query = "select offset from shown where user = ? and item = ? and likes < ?"
        for (offset,) in self.index.execute(query, (user, item, likes)):
            # The file may have been emptied, or rotated, since.
            expected = f'{{"user":{json.dumps(user)},"item":{json.dumps(item)},"click":'.encode()
            self.changing.seek(offset - len(expected))
            if self.changing.read(len(expected)) == expected:
                return self.changing.write(b"1") == 1
        return False

    def _append(self, rows: bytes) -> int:
        """Whole rows or none. Returns where they start."""
        written = self.appending.write(rows)
        start = self.appending.seek(0, os.SEEK_CUR) - written
        if written < len(rows):
            self.appending.truncate(start)
            raise OSError("The disk of the impression log is full.")
        return start

    def _session_of(self, user: str, now: float) -> str:
        query = "select session from visits where user = ? and time > ?"
        (session,) = self.index.execute(query, (user, now - VISIT_GAP)).fetchone() or [uuid.uuid4().hex]
        if user:
            self.index.execute("replace into visits values (?, ?, ?)", (user, session, now))
        return session

    def close(self) -> None:
        for each in (self.appending, self.changing, self.index):
            each.close()
