"""Which rows are likes, and whether there are enough of them to learn from."""

from typing import Any, Literal

import numpy as np

from rllib_rec.config.data import Data
from rllib_rec.data.events import Events
from rllib_rec.data.log import Log, latest_of_pairs
from rllib_rec.data.repeats import allows_repeats
from rllib_rec.errors import UserError

LikeAbove = float | Literal["all"] | None

# A regular has likes enough for a history, a next item and a held-out one.
REGULAR_LIKES = 3
FEWEST_REGULARS = 5
PLENTY = 1000
SMALLEST_SHARE = 0.15


def logged_events(log: Log, settings: Data) -> Events:
    """Every row of the log, with whether it is a like."""
    liked = liked_rows(log, settings.like_above) & _like_events(log, settings)
    if log.returned is not None:
        liked &= ~log.returned
    propensity = log.propensity
    if propensity is None and settings.propensity is not None:
        propensity = np.full(len(liked), settings.propensity, np.float32)
    offsets = Events.from_rows(log.user, log.item, liked, len(log.users)).offsets
    return Events(offsets, log.item, liked, log.time, log.value, log.session, log.position, propensity)


def collapsed(events: Events, log: Log, settings: Data) -> Events:
    """One row for each user and item of `events`, which are some of the log's, in time order.

    The latest rating counts. Among clicks and events the latest like does, as being shown an item again
    says nothing against it.
    """
    preferred = None if _misses_are_verdicts(log, settings) else events.liked
    return events.where(latest_of_pairs(events.owner, events.item, preferred))


def _misses_are_verdicts(log: Log, settings: Data) -> bool:
    """Whether a row that is no like is a dislike, and not merely an impression."""
    if settings.like_events or log.rating is None:
        return not settings.like_events and log.returned is not None
    return not ((log.rating == 0) | (log.rating == 1)).all()


def for_export(log: Log, settings: Data, repeats: bool | None = None) -> tuple[Log, dict[str, Any]]:
    """Who liked or missed what and when, and the `data` settings that give the same events from it.

    `repeats` is what training decided, if it did so on part of the log.
    """
    events = logged_events(log, settings)
    rating = np.where(events.liked, 1, -1 if _misses_are_verdicts(log, settings) else 0).astype(np.float32)
    data = {"like_above": 0, "repeats": allows_repeats(events, settings) if repeats is None else repeats}
    return Log(log.users, log.items, log.user, log.item, rating, log.time), data


def _like_events(log: Log, settings: Data) -> np.ndarray:
    names = [name.casefold() for name in log.event_names]
    listed = ", ".join(log.event_names[:20])[:400]
    if settings.like_events is None:
        if len(names) > 1 and log.rating is None and settings.like_above != "all":
            raise UserError(
                f"It is not clear which events are likes: the log has {listed}. Name them with "
                "--set 'data.like_events=[A, B]', or count every row with --set data.like_above=all."
            )
        return np.ones(len(log.user), bool)
    if log.event is None:
        raise UserError(
            "data.like_events is set, but the log has no event column. Name it with --set data.columns.event=COLUMN."
        )
    for name in settings.like_events:
        if name.casefold() not in names:
            raise UserError(f"data.like_events names {name!r}, and no row has that event. The log has {listed}.")
    return np.isin(names, [name.casefold() for name in settings.like_events])[log.event]


def liked_rows(log: Log, like_above: LikeAbove) -> np.ndarray:
    """By the ratings alone."""
    threshold = like_threshold(log, like_above)
    if log.rating is None or threshold is None:
        return np.ones(len(log.user), bool)
    # Compared as the ratings are stored, or a rating of 0.1 would be above 0.1. Without a rating the event decides.
    liked = ~(log.rating <= np.float32(np.clip(threshold, -3e38, 3e38)))
    if not liked.any():
        raise UserError(
            f"No rating is above {threshold:g}, so nothing is a like: {_span(log.rating)}. "
            "Lower it with --set data.like_above=N, or count every row with --set data.like_above=all."
        )
    return liked


def like_threshold(log: Log, like_above: LikeAbove) -> float | None:
    """Ratings above this are likes. None if every row is one."""
    if like_above == "all" or (log.rating is None and like_above is None):
        return None
    if log.rating is None:
        raise UserError(
            f"data.like_above is {like_above:g}, but the log has no rating column. Name it with "
            "--set data.columns.rating=COLUMN, or count every row with --set data.like_above=all."
        )
    return _evident_threshold(log.rating) if like_above is None else like_above


def _evident_threshold(rating: np.ndarray) -> float:
    rating = rating[~np.isnan(rating)]
    low, high = rating.min(initial=np.inf), rating.max(initial=-np.inf)
    if low >= -1 and high <= 1 and (rating == np.rint(rating)).all():
        return 0.0
    # Small play counts have the range of stars, but pile up at the bottom and thin out from there.
    stars = low >= 0 and 3 < high <= 5
    if stars and not np.mean(rating <= 1) > max(0.5, 4 * np.mean(rating == high)):
        return 3.0
    doubt = "and are mostly 1 or less, as counts are" if stars else "and so are neither 0/1 clicks nor stars"
    raise UserError(
        f"It is not clear which ratings are likes: {_span(rating)} {doubt}. "
        "Count those above N with --set data.like_above=N, "
        "or every row (as for play counts) with --set data.like_above=all."
    )


def _span(rating: np.ndarray) -> str:
    return f"the ratings run from {np.nanmin(rating):g} to {np.nanmax(rating):g}"


def require_learnable(log: Log, liked: np.ndarray) -> None:
    """Taste is learned from users who like several items, and items that several users like."""
    per_user, per_item = np.bincount(log.user[liked]), np.bincount(log.item[liked])
    likes = int(per_user.sum())
    regulars, shared = per_user[per_user >= REGULAR_LIKES], per_item[per_item >= 2]
    if len(regulars) < FEWEST_REGULARS or _scarce(regulars, likes):
        raise UserError(
            f"The log is too sparse to learn from: only {len(regulars):,} of its {len(log.users):,} users "
            f"have {REGULAR_LIKES} or more likes, and they account for {regulars.sum():,} of the {likes:,} "
            "likes. A recommender learns from users who come back. Use a longer stretch of the log or only "
            "its active users, or count more rows as likes with --set data.like_above=all."
        )
    if _scarce(shared, likes):
        raise UserError(
            f"The log is too sparse to learn from: only {len(shared):,} of its {len(log.items):,} items are "
            "liked by more than one user. Use a longer stretch of the log, or check that the item column is "
            "the right one (--set data.columns.item=COLUMN)."
        )


def _scarce(counts: np.ndarray, likes: int) -> bool:
    return len(counts) < PLENTY and counts.sum() < SMALLEST_SHARE * likes
