"""A made-up log of any size, with the structure that a recommender should find.

Items lie on a ring of taste, cut into genres. Each user starts somewhere on it and drifts round with time.
They mostly meet items near where they are, and like those; the rest are popular items from anywhere,
which they often dislike.
"""

from dataclasses import dataclass
from itertools import count, pairwise

import numpy as np
import pyarrow as pa

from rllib_rec.config.data import Synthetic
from rllib_rec.data.log import Log
from rllib_rec.data.read.memory import require_room
from rllib_rec.errors import UserError

GENRES = ("Action", "Thriller", "Horror", "Sci-Fi", "Fantasy", "Comedy", "Romance", "Drama")
ADJECTIVES = ("Silent", "Golden", "Last", "Hidden", "Broken", "Distant", "Crimson", "Endless", "Little")
NOUNS = ("Pursuit", "Witness", "Cellar", "Orbit", "Kingdom", "Holiday", "Letter", "Harvest")

# Distances are in turns of the ring.
TASTE_WIDTH = 0.04
LIFETIME_DRIFT = 0.15
STRAY_SHARE = 0.25

FIRST_SECOND = 1_704_067_200  # The start of 2024.
YEAR = 366 * 86_400

BLOCK_ROWS = 1 << 17
SLOTS_PER_ITEM = 16
BYTES_PER_ROW = 60


@dataclass(frozen=True)
class _Ring:
    slots: np.ndarray
    """The item at each of many even steps round the ring. A popular item fills more of them."""
    place: np.ndarray
    """Where each item is, from 0 to 1."""
    quality: np.ndarray
    """Stars that each item gains or loses with everyone."""


def synthetic_log(settings: Synthetic) -> Log:
    """The same log for the same settings. An item that nobody met is left out of the catalogue."""
    _require_possible(settings)
    rng = np.random.default_rng(settings.seed)
    ring = _make_ring(settings.items, rng)
    activity = _activity(settings, rng)

    starts = np.concatenate([[0], np.cumsum(activity)])
    cuts = np.unique(np.searchsorted(starts, [*range(0, settings.rows, BLOCK_ROWS), settings.rows]))
    item = np.empty(settings.rows, np.int32)
    rating = np.empty(settings.rows, np.float32)
    for first, last in pairwise(cuts):
        rows = slice(starts[first], starts[last])
        item[rows], rating[rows] = _lifetimes(activity[first:last], ring, rng)

    met = np.zeros(settings.items, bool)
    met[item] = True
    if not met.all():
        item = (np.cumsum(met, dtype=np.int32) - 1)[item]
    return Log(
        users=pa.table({"user": pa.array(np.arange(1, settings.users + 1)).cast(pa.string())}),
        items=_catalogue(np.flatnonzero(met), ring),
        user=np.repeat(np.arange(settings.users, dtype=np.int32), activity),
        item=item,
        rating=rating,
        time=_times(activity, rng),
    )


def _times(activity: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each user is active for part of one year. Some arrive in every month, and some stay to its end."""
    middle, half = rng.random(len(activity)), rng.uniform(0.02, 0.5, len(activity))
    first, last = (middle - half).clip(0, 1), (middle + half).clip(0, 1)
    step = ((last - first) / activity).repeat(activity)
    nth = np.arange(len(step)) - (np.cumsum(activity) - activity).repeat(activity)
    return FIRST_SECOND + np.rint(YEAR * (first.repeat(activity) + step * (nth + rng.random(len(step)))))


def _require_possible(settings: Synthetic) -> None:
    fewest, most = settings.users, settings.users * (settings.items // 2)
    if not fewest <= settings.rows <= most:
        raise UserError(
            f"A synthetic log of {settings.users:,} users and {settings.items:,} items holds {fewest:,} to "
            f"{most:,} rows, as each user rates from one item to half of them, not {settings.rows:,}. "
            "Use --set data.synthetic.rows=N within that range, or change the users or the items."
        )
    require_room("The synthetic log", settings.rows, BYTES_PER_ROW)


def _make_ring(items: int, rng: np.random.Generator) -> _Ring:
    popularity = rng.lognormal(sigma=1.2, size=items)
    widths = np.ceil(popularity / popularity.mean() * SLOTS_PER_ITEM).astype(np.int64)
    order = rng.permutation(items).astype(np.int32)
    place = np.empty(items)
    place[order] = (np.cumsum(widths) - widths / 2) / widths.sum()
    return _Ring(np.repeat(order, widths), place, rng.normal(scale=0.4, size=items))


def _activity(settings: Synthetic, rng: np.random.Generator) -> np.ndarray:
    """Rows of each user: a long tail that adds up to the rows asked for."""
    most = settings.items // 2
    appetite = rng.lognormal(sigma=0.8, size=settings.users)
    activity = np.full(settings.users, max(1, settings.rows // settings.users // 4))
    while spare := settings.rows - activity.sum():
        hungry = np.flatnonzero(activity < most)
        activity[hungry] += rng.multinomial(spare, appetite[hungry] / appetite[hungry].sum())
        activity = np.minimum(activity, most)
    return activity


def _lifetimes(activity: np.ndarray, ring: _Ring, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Items and stars of a block of users, each user's in the order they happened."""
    user = np.repeat(np.arange(len(activity)), activity)
    age = (np.arange(len(user)) - (np.cumsum(activity) - activity)[user]) / activity[user]
    taste = rng.random(len(activity))[user] + LIFETIME_DRIFT * age
    item = _distinct_items(user, taste, ring, rng)

    gap = taste - ring.place[item]
    closeness = np.exp(-0.5 * ((gap - np.rint(gap)) / (2.5 * TASTE_WIDTH)) ** 2)
    stars = 2.3 + 2 * closeness + ring.quality[item] + rng.normal(scale=0.6, size=len(user))
    return item, np.clip(np.rint(stars), 1, 5)


def _distinct_items(user: np.ndarray, taste: np.ndarray, ring: _Ring, rng: np.random.Generator) -> np.ndarray:
    """An item for each row. Rows that repeat one of their user's items draw again, from further afield."""
    items = len(ring.place)
    item = np.empty(len(user), np.int32)
    width = np.where(rng.random(len(user)) < STRAY_SHARE, 1.0, TASTE_WIDTH)
    # Shuffled, or a user's early rows would win every popular item.
    waiting = rng.permutation(len(user))
    taken = np.array([np.iinfo(np.int64).max])
    for attempt in count():
        place = taste[waiting] + width[waiting] * 1.15**attempt * rng.standard_normal(len(waiting))
        item[waiting] = ring.slots[np.floor(place * len(ring.slots)).astype(np.int64) % len(ring.slots)]
        if attempt >= 20:  # The user has used up the popular items.
            item[waiting] = rng.integers(items, size=len(waiting))
        pairs, first = np.unique(user[waiting] * items + item[waiting], return_index=True)
        at = np.searchsorted(taken, pairs)
        fresh = taken[at] != pairs
        taken = np.insert(taken, at[fresh], pairs[fresh])
        waiting = np.delete(waiting, first[fresh])
        if not len(waiting):
            break
    return item


def _catalogue(items: np.ndarray, ring: _Ring) -> pa.Table:
    """An item near the border of two genres has both."""
    titles, genres = [], []
    for item, arc in zip(items.tolist(), (ring.place[items] * len(GENRES)).tolist(), strict=True):
        titles.append(f"The {ADJECTIVES[item % len(ADJECTIVES)]} {NOUNS[int(arc)]} {item + 1}")
        genres.append(sorted({GENRES[int(arc + 1 + reach) % len(GENRES) - 1] for reach in (-0.15, 0.15)}))
    return pa.table({"item": pa.array(items + 1).cast(pa.string()), "title": titles, "genres": genres})
