"""What was understood of a log: as a row for `inspect`, and as a paragraph that is kept with it."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from rllib_rec.config.data import Columns, Data
from rllib_rec.data.item_features import describe_features, feature_columns
from rllib_rec.data.likes import collapsed, like_threshold, logged_events
from rllib_rec.data.log import Log, latest_of_pairs
from rllib_rec.data.read.items import find_mixed_columns
from rllib_rec.data.read.names import is_usual
from rllib_rec.data.repeats import REPEAT_SHARE, allows_repeats, repeat_share
from rllib_rec.errors import UserError, printable

if TYPE_CHECKING:
    from rllib_rec.data.dataset import Dataset

MOST_NAMES = 20


@dataclass(frozen=True)
class Reading:
    log: Log
    format: str
    columns: dict[str, str] = field(default_factory=dict)
    """The name of the column that plays each role."""
    ignored: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    outliers: str = ""
    """The row and value of the first outliers."""

    def reject_outliers(self, settings: Data) -> None:
        if self.outliers and settings.outliers == "error":
            raise UserError(
                f"{self.outliers} Correct the file, skip such rows with --set data.outliers=drop, "
                "or use them as they are with --set data.outliers=keep."
            )

    def row(self, settings: Data, dataset: Dataset | None, problem: str | None) -> dict[str, Any]:
        """Plain values. `dataset` is what training would use, or else `problem` is what would stop it."""
        log, features = self.log, describe_features(self.log.items)
        likes = rule = repeats = kept = None
        with suppress(UserError):
            events = logged_events(log, settings)
            rule, repeats = self._like_rule(settings), dataset.repeats if dataset else allows_repeats(events, settings)
            kept = events if repeats else collapsed(events, log, settings)
            likes = int(kept.liked.sum())
        distinct = np.count_nonzero(latest_of_pairs(log.user, log.item)) if kept is None else len(kept.item)
        return {
            "rows": len(log.user),
            "users": len(log.users),
            "items": len(log.items),
            "likes": likes,
            "repeats": repeats,
            "session_repeats": dataset.session_repeats if dataset else None,
            "repeats_dropped": len(log.user) - int(distinct),
            "format": self.format,
            **{f"{role}_column": self.columns.get(role) for role in Columns.model_fields},
            "ignored_columns": ", ".join(self.ignored) or None,
            "events": _listed(list(log.event_names)) or None,
            # Through text, so that a float32 4.1 is shown as 4.1.
            "lowest_rating": None if log.rating is None else float(str(np.nanmin(log.rating))),
            "highest_rating": None if log.rating is None else float(str(np.nanmax(log.rating))),
            "like_rule": rule,
            "titles": len(log.items) - log.items["title"].null_count if "title" in log.items.column_names else 0,
            "item_features": ", ".join(feature_columns(features)) or None,
            "not_features": ", ".join(f"{name} ({why})" for name, why in features["left_out"].items()) or None,
            "items_without_rows": int(np.count_nonzero(np.bincount(log.item, minlength=len(log.items)) == 0)),
            "notes": " ".join(self._get_notes(settings)) or None,
            "outliers": self.outliers or None,
            "problem": problem,
        }

    def paragraph(self, settings: Data) -> str:
        """It names no path and no id."""
        log = self.log
        roles = ", ".join(role if role == name else f"{role} from {name}" for role, name in self.columns.items())
        text = [f"Read {len(log.user):,} rows of {len(log.users):,} users and {len(log.items):,} items"]
        text[0] += f" ({self.format}){'. Columns: ' if roles else ''}{roles}."
        if log.time is None:
            text.append("There are no times, so the order of the rows counts.")
        try:
            events = logged_events(log, settings)
            text.append(f"Likes: {self._like_rule(settings)} ({events.liked.mean():.0%} of the rows).")
            if settings.repeats is not None:
                text.append(f"Items are {'' if settings.repeats else 'not '}recommended again, as data.repeats says.")
            elif share := repeat_share(events):
                text.append(
                    f"{share:.0%} of the likes are repeats; above {REPEAT_SHARE:.0%}, items may be recommended again."
                )
        except UserError:  # Training will ask.
            pass
        if self.ignored:
            text.append(f"Ignored: {_listed(self.ignored)}.")
        if features := feature_columns(describe_features(log.items)):
            text.append(f"Item features: {_listed(features)}.")
        return printable(" ".join(text + self._get_notes(settings)))

    def _get_notes(self, settings: Data) -> list[str]:
        log, notes = self.log, list(self.notes)
        if self.columns and not {"user", "anonymous_user"} & self.columns.keys():
            notes.append(f"There is no user column, so each {'row' if log.session is None else 'session'} is a user.")
        if log.returned is not None:
            notes.append(f"Product returns: {log.returned.sum():,} of the rows.")
        if len(log.event_names) > 1 and not settings.like_events:
            notes.append(f"The events ({_listed(list(log.event_names))}) count alike without data.like_events.")
        if (
            log.event_names
            and log.rating is None
            and (ratings := [name for name in self.ignored if is_usual("rating", name)])
        ):
            notes.append(f"To also require a minimum {ratings[0]} of a like, set data.like_above.")
        if log.value is not None:
            notes.append(
                "The value is the reward: it changes lists only with sweep.objective=episode_return or a user model."
            )
        elif amounts := [name for name in self.ignored if is_usual("value", name)]:
            notes.append(
                f"To rank by a like's value, set data.columns.value={amounts[0]} and sweep.objective=episode_return."
            )
        if "listed" in log.items.column_names and (count := log.items["listed"].combine_chunks().false_count):
            notes.append(f"{count:,} items are not in data.items and will not be recommended.")
        for name, example in find_mixed_columns(log.items).items():
            notes.append(f"The items' {name} is read as text, as {example[:60]!r} is not a number.")
        return notes

    def _like_rule(self, settings: Data) -> str:
        threshold = like_threshold(self.log, settings.like_above)
        rules = [" or ".join(settings.like_events or ()), "" if threshold is None else f"rating above {threshold:g}"]
        rule = " with a ".join(filter(None, rules)) or "every row"
        return rule if self.log.returned is None else f"{rule}, except product returns"


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(name[:60] for name in names[:MOST_NAMES]) + more
