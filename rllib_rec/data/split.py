"""Split a log into training, validation and test rows, so that no part shapes what comes before it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa

from rllib_rec.config import Config
from rllib_rec.config.evaluation import Split
from rllib_rec.data.cases import Cases, distinct, sample_negatives
from rllib_rec.data.cutoffs import compute_cutoffs, compute_robust_cutoffs
from rllib_rec.data.events import Events
from rllib_rec.data.likes import collapsed, logged_events
from rllib_rec.data.log import Log, joined
from rllib_rec.data.outliers import compute_count_limit, find_outlier_users, truncate_outlier_users
from rllib_rec.data.repeats import (
    MIN_SESSION_REPEAT_FRACTION,
    REPEAT_SHARE,
    allows_repeats,
    compute_session_repeat_fraction,
)
from rllib_rec.data.sessions import SessionCases, Sessions, get_ticks_per_second, sessions_of
from rllib_rec.data.sources import absolute_source, load_log, read_source
from rllib_rec.errors import UserError, printable

Part = Literal["train", "validation", "test"]
PARTS: tuple[Part, ...] = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = 0, 1, 2
TEST_SHARE, VALIDATION_SHARE = 0.2, 0.1
HISTORY_SHARE = 0.8
MIN_HELD_OUT_USERS = 5

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LogWithTestFile(Log):
    """A stored log whose `split.test` rows come from `read_test_log`, and not from the path in the config."""

    read_test_log: Callable[[], Log] = field(kw_only=True)


def settled(config: Config, log: Log) -> Config:
    """The config with what the log decides filled in: `split.by` and, for a time split, the objective.

    Call it for new runs only: it also sets `split.version`, which a stored run may lack.
    """
    split = split_of(config, log).model_copy(update={"version": config.split.version or 2})
    if split.is_robust:
        _warn_of_outlier_users(log)
    if split.test:
        split = split.model_copy(update={"test": absolute_source(split.test)})
        _own_test(log, config)  # A mistake in the file should not wait until after the training.
    sweep = config.sweep
    if split.by == "time" and "objective" not in sweep.model_fields_set:
        sweep = sweep.model_copy(update={"objective": "full_ndcg_at_10"})
    return config.model_copy(update={"split": split, "sweep": sweep})


def _warn_of_outlier_users(log: Log) -> None:
    row_counts = np.bincount(log.user, minlength=len(log.users))
    limit = compute_count_limit(row_counts)
    if len(outliers := np.flatnonzero(row_counts > limit)):
        top_user = int(row_counts.argmax())
        logger.warning(
            printable(
                f"User {log.users['user'][top_user].as_py()[:60]!r} has {row_counts[top_user]:,} rows. Outlier users "
                f"({len(outliers)} in all) count for at most {limit:,} rows in training and do not move the split. "
                "To count all their rows, use --set split.version=1."
            )
        )


def split_of(config: Config, log: Log) -> Split:
    """`config.split` with `by` filled in."""
    if config.split.by == "time" and log.time is None:
        raise UserError(
            "split.by=time needs times, and the log has none. Name their column with --set data.columns.time=COLUMN, "
            "or use --set split.by=last for rows that are in order, or --set split.by=random."
        )
    usual = "random" if log.time is None or config.data.source == "synthetic" else "time"
    return config.split.model_copy(update={"by": config.split.by or usual})


def assign_parts(rows: Events, split: Split) -> np.ndarray:
    """TRAIN, VALIDATION or TEST for each row. With a test file of one's own, none is TEST."""
    last = VALIDATION if split.test else TEST
    if split.by == "time":
        return _parts_by_time(rows, last, split.is_robust)
    if split.by == "last":
        return _parts_by_last_likes(rows, last)
    count = len(rows) if split.by == "users" else len(rows.item)
    test = 0 if split.test else round(count * TEST_SHARE)
    validation = round((count - test) * VALIDATION_SHARE)
    parts = np.repeat(np.array([TRAIN, VALIDATION, TEST], np.int8), [count - test - validation, validation, test])
    np.random.default_rng(split.seed).shuffle(parts)
    return np.repeat(parts, rows.lengths) if split.by == "users" else parts


def _parts_by_time(rows: Events, last: int, is_robust: bool) -> np.ndarray:
    assert rows.time is not None
    cutoffs = compute_robust_cutoffs(rows, last) if is_robust else compute_cutoffs(rows.time, last)
    return sum((rows.time >= cutoff for cutoff in cutoffs), np.zeros(len(rows.time), np.int8))


def _parts_by_last_likes(rows: Events, last: int) -> np.ndarray:
    """A held-out like takes the misses after it into its part, so that no later row is trained on."""
    likes_so_far = np.concatenate([np.zeros(1, np.int32), np.cumsum(rows.liked, dtype=np.int32)])
    likes = np.diff(likes_so_far[rows.offsets])
    likes_to_come = np.repeat(likes_so_far[rows.offsets[1:]], rows.lengths) - likes_so_far[1:]
    parts = np.maximum(last - likes_to_come, TRAIN).astype(np.int8)
    parts[np.repeat(likes <= last, rows.lengths)] = TRAIN
    return parts


class Partition:
    """A log as it was known at the end of the part `through`. Users keep the log's indices, and items get new ones."""

    def __init__(self, log: Log, config: Config, through: Part) -> None:
        self.log, self.config, self.through = log, config, PARTS.index(through)
        self.split = split_of(config, log)
        self._logged = rows = logged_events(log, config.data)
        if self.split.by == "time":
            self.repeats = self._infer_repeats(rows.where(self.parts == TRAIN))
        else:
            # First, or one user's rows of one item would land on both sides.
            self.repeats = self._infer_repeats(rows)
            self._logged = rows = self._collapsed(rows)
        self.order, self.items = self._catalogue(rows)
        """The log's index of each item, and how many of the first are known."""
        self._index = np.argsort(self.order).astype(np.int32)
        self._all = replace(rows, item=self._index[rows.item])

    @cached_property
    def parts(self) -> np.ndarray:
        return assign_parts(self._logged, self.split)

    @cached_property
    def rows(self) -> Events:
        rows = self._all if self.through == TEST else self._all.where(self.parts <= self.through)
        return self._collapsed(rows) if self.split.by == "time" else rows

    def compute_session_repeat_probability(self) -> float | None:
        """For `Dataset.session_repeat_probability`, from the rows that decide `repeats`."""
        setting, rows, event_types = self.config.data.session_repeats, self._logged, self.log.event
        if not self.repeats or setting is False:
            return None
        if self.split.by == "time":
            is_training = self.parts == TRAIN
            rows, event_types = rows.where(is_training), None if event_types is None else event_types[is_training]
        fraction = compute_session_repeat_fraction(rows, event_types, self._get_session_gap())
        return fraction if setting or fraction > MIN_SESSION_REPEAT_FRACTION else None

    def logged(self, keep: np.ndarray) -> Events:
        """The rows that a mask over `parts` marks. Without times where a row may stand for several of its pair."""
        rows = self._all.where(keep)
        return rows if len(keep) == len(self.log.user) else replace(rows, time=None)

    def truncate_outliers(self, rows: Events) -> Events:
        return truncate_outlier_users(rows) if self.split.is_robust else rows

    def cases(self, part: Part) -> Cases:
        number, by_users = PARTS.index(part), self.split.by == "users"
        random = np.random.default_rng([self.split.seed, number])
        earlier, held_out = self._all.where(self.parts < number), self._all.where(self.parts == number)
        if part == "test" and self.split.test:
            held_out, by_users = self._renumbered(_own_test(self.log, self.config)[1]), False
            earlier = replace(earlier, offsets=np.pad(earlier.offsets, (0, len(held_out) - len(earlier)), "edge"))
        logged_items = np.concatenate([self._drop_outliers(rows).item for rows in (earlier, held_out)])
        candidates = np.bincount(logged_items, minlength=self.items)[: self.items] > 0

        users = random.permutation(np.flatnonzero(held_out.like_counts))[: self.config.evaluation.max_users]
        history, held_out = self._collapsed(earlier.take(users)), self._collapsed(held_out.take(users))
        if not self.repeats:
            width = max(len(self.order), held_out.item.max(initial=0) + 1)
            held_out = held_out.where(~np.isin(held_out.cells(width), history.cells(width), kind="sort"))
        (kept,) = held_out.like_counts.nonzero()
        users, history, held_out = users[kept], history.take(kept), held_out.take(kept)
        episode = history, distinct(held_out.where(held_out.liked & (held_out.item < self.items)))
        if by_users:
            given = random.random(len(held_out.item)) < HISTORY_SHARE
            history, held_out = held_out.where(given), held_out.where(~given)
        positives = distinct(held_out.likes())
        self._validate_user_count(part, positives, earlier)
        excluded = [positives] if self.repeats else [positives, history]
        positives = self.truncate_outliers(positives)  # The sampled metrics pool them over users.
        negatives = sample_negatives(candidates, excluded, positives.owner, random)
        cases = Cases(users, history, positives, negatives, *episode, random.integers(2**32, size=len(users)))
        return SessionCases(**vars(cases), sessions=self.sessions(part)) if self.config.env.learned else cases

    def sessions(self, part: Part | None = None) -> Sessions:
        """Of one part, or of all that is known. An item that recurs in another session stays in both."""
        if self.split.by not in ("users", "time"):
            raise UserError(f"split.by={self.split.by} tears sessions apart: with env.learned, use `users` or `time`.")
        rows = self._renumbered(logged_events(self.log, self.config.data))
        if rows.liked.all():
            raise UserError(
                "Every row of the log is a like. env.learned needs the impressions that were not clicked too: name "
                "the column that tells them apart with --set data.columns.rating=COLUMN."
            )
        parts = self.parts if self.split.by == "time" else assign_parts(rows, self.split)
        rows = rows.where(parts == PARTS.index(part) if part else parts <= self.through)
        if part == "test" and self.split.test:
            rows = self._renumbered(_own_test(self.log, self.config)[1])
        return sessions_of(self.truncate_outliers(rows), self.items, self._get_session_gap())

    def ids(self) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
        """Of every user and item that the cases may refer to, by index."""
        log = _own_test(self.log, self.config)[0] if self.split.test else self.log
        return log.users["user"], log.items["item"].take(_extended(self.order, len(log.items)))

    def _catalogue(self, rows: Events) -> tuple[np.ndarray, int]:
        """Items in the order of the part that first knows them, so that a later catalogue only adds to an earlier."""
        known_from = np.full(len(self.log.items), TRAIN, np.int8)
        if self.split.by == "time" and self.through < TEST:
            known_from[:] = TEST
            for part in (VALIDATION, TRAIN):
                known_from[rows.item[self.parts == part]] = part
            if "listed" in self.log.items.column_names:
                known_from[self.log.items["listed"].to_numpy()] = TRAIN
        return np.argsort(known_from, kind="stable"), int(np.count_nonzero(known_from <= self.through))

    def _collapsed(self, rows: Events) -> Events:
        return rows if self.repeats else collapsed(rows, self.log, self.config.data)

    def _renumbered(self, rows: Events) -> Events:
        return replace(rows, item=_extended(self._index, rows.item.max() + 1)[rows.item])

    def _get_session_gap(self) -> float:
        """`env.session_gap` in the log's unit. Version 1 takes it as given."""
        return self.config.env.session_gap * (get_ticks_per_second(self.log.time) if self.split.is_robust else 1)

    def _infer_repeats(self, rows: Events) -> bool:
        data = self.config.data
        if self.split.is_robust or data.repeats is not None or data.session_repeats:
            return allows_repeats(rows, data)
        # Version 1 pools all users' likes.
        likes = rows.likes()
        return len(likes.item) - len(distinct(likes).item) > REPEAT_SHARE * len(likes.item)

    def _drop_outliers(self, rows: Events) -> Events:
        """Drop the rows of the log's outlier users. Users that only `split.test` has are kept."""
        if not self.split.is_robust:
            return rows
        is_outlier = np.pad(find_outlier_users(self._all), (0, len(rows) - len(self._all)))
        return rows.where(~is_outlier.repeat(rows.lengths))

    def _validate_user_count(self, part: Part, positives: Events, earlier: Events) -> None:
        if not earlier.liked.any():
            raise UserError(f"split.by={self.split.by} leaves no like before the {part} split. {self._get_hint()}")
        min_users, user_counts = 1, {part: np.count_nonzero(positives.lengths)}
        if self.split.is_robust:
            min_users = MIN_HELD_OUT_USERS
            if part == "validation":
                # Every model scores 0 on a like of an item that is not in the catalog.
                user_counts[part] = np.count_nonzero(positives.where(positives.item < self.items).lengths)
                if not self.split.test:  # Fail before training, and not in `evaluate`.
                    user_counts["test"] = np.count_nonzero(self._all.where(self.parts == TEST).like_counts)
        for name, user_count in user_counts.items():
            if user_count >= min_users:
                continue
            setting, hint = f"split.by={self.split.by}", self._get_hint()
            if name == "test" and self.split.test:
                setting, hint = f"split.test={self.split.test}", "Give a test file with more users' new likes."
            if name == part and (max_users := self.config.evaluation.max_users) < 2 * min_users:
                setting, hint = f"{setting} with evaluation.max_users={max_users}", "Raise evaluation.max_users."
            raise UserError(
                f"{setting} leaves too few users with a {name} like that a model could recommend: {user_count}, "
                f"where at least {min_users} are required. {hint}"
            )

    def _get_hint(self) -> str:
        if self.split.by == "random":
            return "Give a log with more users and likes."
        distinct_times = " and more distinct times" if self.split.by == "time" else ""
        return f"Give a log with more users{distinct_times}, or try --set split.by=random."


def _extended(indices: np.ndarray, items: int) -> np.ndarray:
    """Items that only a test file has keep their indices, which are past all others."""
    return np.concatenate([indices, np.arange(len(indices), items, dtype=indices.dtype)])


def load_test_file(config: Config, format_version: int | None = None) -> Log:
    """`format_version` reproduces the reading of a run stored in that format."""
    data = config.data.model_copy(update={"source": config.split.test, "items": "none"})
    try:
        return read_source(data, format_version=format_version).log if format_version else load_log(data)
    except UserError as error:
        raise UserError(f"split.test cannot be read. {error}") from error


def _own_test(log: Log, config: Config) -> tuple[Log, Events]:
    """The log with `split.test`, and that file's rows. In a file of users and items alone, each is a like."""
    later = log.read_test_log() if isinstance(log, LogWithTestFile) else load_test_file(config)
    both, is_later = joined(log, later)
    unused = {"like_above": both.rating is None, "like_events": both.event is None}
    data = config.data.model_copy(update={key: None for key, is_unused in unused.items() if is_unused})
    return both, logged_events(both, data).where(is_later)
