"""Whether the log shows that users like an item again: in a later session, or within one."""

from dataclasses import replace

import numpy as np

from rllib_rec.config.data import Data
from rllib_rec.data.events import Events
from rllib_rec.data.log import MIN_EPOCH, latest_of_pairs, stable_order
from rllib_rec.data.sessions import number_sessions

REPEAT_SHARE = 0.2
MIN_SESSION_REPEAT_FRACTION = 0.1
# A user counts for at most this quantile of the users' like counts, so that a few bots decide nothing.
WEIGHT_QUANTILE = 0.95


def allows_repeats(events: Events, settings: Data) -> bool:
    """Whether an item that a user had may be recommended again. `events` still have their repeats."""
    if settings.repeats is not None:
        return settings.repeats
    return bool(settings.session_repeats) or repeat_share(events) > REPEAT_SHARE


def repeat_share(events: Events) -> float:
    """The fraction of likes that are of an item which the user liked before, with heavy users down-weighted."""
    likes = Events(events.offsets, events.item, events.liked).likes()
    return _compute_robust_fraction(likes, ~latest_of_pairs(likes.owner, likes.item))


def compute_session_repeat_fraction(events: Events, event_types: np.ndarray | None, session_gap: float) -> float:
    """The fraction of likes that repeat an earlier like of the same session, with heavy users down-weighted.

    A purchase after an add-to-cart is no repeat, so `event_types` (one per row) must be equal, and neither is a second
    row at the same time. The result is 0 without a session column or epoch times.
    """
    if events.session is None and (events.time is None or np.median(events.time) < MIN_EPOCH):
        return 0.0
    if event_types is not None:
        events = replace(events, item=events.item * (event_types.max() + 1) + event_types)
    events, sessions = number_sessions(events, session_gap)
    likes, sessions = events.likes(), sessions[events.liked]
    order = stable_order(likes.item)
    is_repeat = np.zeros(len(order), bool)
    is_repeat[order[1:]] = (np.diff(likes.item[order]) == 0) & (np.diff(sessions[order]) == 0)
    if likes.time is not None:
        is_repeat[order[1:]] &= np.diff(likes.time[order]) != 0
    return _compute_robust_fraction(likes, is_repeat)


def _compute_robust_fraction(likes: Events, is_repeat: np.ndarray) -> float:
    if not is_repeat.any():
        return 0.0
    like_counts = likes.lengths
    max_count = np.quantile(like_counts[like_counts > 1], WEIGHT_QUANTILE, method="lower")
    weights = np.minimum(like_counts, max_count)
    return float((weights / like_counts.clip(1))[likes.owner[is_repeat]].sum() / weights.sum())
