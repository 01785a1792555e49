"""Refuse a log that is too large before any time is spent on it."""

import psutil

from rllib_rec.errors import UserError

MAX_ROWS = 500_000_000


def require_room(name: str, rows: int, bytes_per_row: float) -> None:
    if rows > MAX_ROWS:
        raise UserError(
            f"{name} has about {rows:,} rows, and the limit is {MAX_ROWS:,}. "
            "Keep a sample of the users or the most recent rows."
        )
    needed, free = rows * bytes_per_row, psutil.virtual_memory().available
    if needed > free:
        raise UserError(
            f"{name} has about {rows:,} rows, which need about {needed / 1e9:.1f} GB of memory, and "
            f"{free / 1e9:.1f} GB is free. Keep a sample of the users, or use a machine with more memory."
        )
