"""A log's visits, whole and in order: what `env.learned` is fitted to."""

from dataclasses import dataclass

import numpy as np

from rllib_rec.data.cases import Cases
from rllib_rec.data.events import Events
from rllib_rec.data.log import MIN_EPOCH, latest_of_pairs, stable_order
from rllib_rec.errors import UserError


@dataclass(frozen=True, eq=False)
class Sessions:
    rows: Events
    """By the log's user indices. A session's rows are together, and show each item once."""
    place: np.ndarray
    """How many rows of its session come before each row."""
    left: np.ndarray
    """Whether each row is the last of its session."""


@dataclass(frozen=True)
class SessionCases(Cases):
    sessions: Sessions
    """All those of the held-out part."""

    def take(self, places: np.ndarray) -> SessionCases:
        return SessionCases(**vars(super().take(places)), sessions=self.sessions)


def get_ticks_per_second(times: np.ndarray | None) -> float:
    """1,000 for epoch milliseconds, and so on up to nanoseconds. 1 for seconds, and for times that are not epochs."""
    if times is None or times.max() < MIN_EPOCH:
        return 1.0
    return 1000.0 ** int(np.log10(times.max() / MIN_EPOCH) // 3)


def number_sessions(rows: Events, gap: float) -> tuple[Events, np.ndarray]:
    """Return `rows` grouped by session, and each row's ascending session number.

    Without a session column, a pause longer than `gap` starts a session.
    """
    owner = rows.owner
    if rows.session is not None:
        order = stable_order(rows.session)
        rows = rows.select(rows.offsets, order[stable_order(owner[order])])
        assert rows.session is not None
        begins = np.diff(rows.session, prepend=-1) != 0
    elif rows.time is not None:
        begins = np.diff(rows.time, prepend=-np.inf) > gap
    else:
        raise UserError(
            "env.learned needs sessions, and the log has neither session ids nor times. Name their column with "
            "--set data.columns.session=COLUMN or --set data.columns.time=COLUMN."
        )
    return rows, np.cumsum(begins | (np.diff(owner, prepend=-1) != 0))


def sessions_of(rows: Events, items: int, gap: float) -> Sessions:
    """Items past `items` are unknown, and dropped."""
    rows, session = number_sessions(rows, gap)
    # A view and then a purchase of one item are one impression.
    kept = latest_of_pairs(session, rows.item, rows.liked) & (rows.item < items)
    rows, session = rows.where(kept), session[kept]
    place = np.arange(len(session)) - np.searchsorted(session, session)
    return Sessions(rows, place, np.diff(session, append=-1) != 0)
