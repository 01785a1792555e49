"""The ranker's training examples. As in the split's task, some of a user's rows are revealed and others hidden."""

from typing import NamedTuple

import numpy as np

from rllib_rec.config import Config
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events
from rllib_rec.data.log import latest_of_pairs
from rllib_rec.data.popularity import KINDS, LIKES, MOMENTS, Timeline
from rllib_rec.data.starts import REVEALED_SHARE

FOLDS = 8
FEW_ROWS = 8
SESSION_ITEMS, VOLUNTEER_SHARE = 500, 0.25


class Examples(NamedTuple):
    history: Events
    shown: np.ndarray
    liked: np.ndarray
    hidden: Events
    cut: int
    """The moment at which the items' popularity is to be taken."""
    fold: int
    """`ExampleSampler.outside(fold)` has none of the hidden rows."""


class ExampleSampler:
    def __init__(self, dataset: Dataset, config: Config, timeline: Timeline) -> None:
        self.rows, self.items, self.repeats = dataset.train, dataset.items, dataset.repeats
        self.settings, self.timeline, self.timed = config.ranking, timeline, timeline.timed
        self.session_repeat_probability = dataset.session_repeat_probability
        self.next_item = config.split.by == "last"
        if self.timed:
            moments = timeline.moment[self.rows.liked]
            order = np.argsort(moments, kind="stable")
            self.like_moments, self.likers = moments[order], self.rows.owner[self.rows.liked][order]
        else:
            likes = np.bincount(self.rows.owner, self.rows.liked, len(self.rows))
            # In order, each row is an example of its own, so a longer history has more to teach.
            self.weights = np.sqrt(likes) if self.next_item else np.sign(likes)
            self.folds = np.cumsum(likes > 0) % FOLDS
        self.popular = np.argsort(-dataset.like_rate, kind="stable")[:SESSION_ITEMS]
        self.leanings = dataset.components[self.popular] / dataset.like_rate[self.popular, None].clip(1e-9)

    def outside(self, fold: int) -> Events:
        """The rows before the fold's cuts or, without time, those of the other folds' users."""
        if self.timed:
            return self.rows.where(self.timeline.moment < fold * MOMENTS // FOLDS)
        return self.rows.where(self.folds[self.rows.owner] != fold)

    def draw(self, by_fold: bool, random: np.random.Generator) -> Examples:
        """`ranking.histories` users at the start of a session, then `ranking.episodes` users in the middle of one."""
        settings = self.settings
        count = settings.histories + settings.episodes
        if self.timed:
            rows, earlier, cut = self._round_a_cut(count, random)
            fold = cut * FOLDS // MOMENTS
        else:
            fold = int(self.folds[_weighted(self.weights, 1, random)[0]]) if by_fold else 0
            users = _weighted(self.weights * (self.folds == fold) if by_fold else self.weights, count, random)
            rows, earlier, cut = self.rows.take(users), np.zeros(count), MOMENTS

        is_new = (np.arange(count) >= settings.histories) & (random.random(count) < settings.new_users)
        revealed = self._revealed(rows, earlier, is_new, random)
        history, hidden = rows.where(revealed & ~is_new.repeat(rows.lengths)), rows.where(~revealed)
        if self.repeats and not self.next_item:
            hidden = hidden.where(latest_of_pairs(hidden.owner, hidden.item, hidden.liked))
        return Examples(history, *self._sessions(history, hidden, cut, random), cut, fold)

    def _round_a_cut(self, count: int, random: np.random.Generator) -> tuple[Events, np.ndarray, int]:
        """Users with a like soon after a moment: their rows up to the horizon, and how many precede that moment."""
        # Later cuts are drawn more often, as they are more like the present.
        cut = int(self.like_moments[int(random.random() ** 0.5 * len(self.like_moments))])
        end = cut + max(round(self.settings.horizon * MOMENTS), 1)
        first, last = self.like_moments.searchsorted(np.array([cut, end], np.int16))
        active = np.unique(self.likers[random.integers(first, last, 16 * count)])
        offsets, numbers = self.rows.row_numbers(np.resize(random.permutation(active), count))
        moments = self.timeline.moment[numbers]
        (kept,) = (moments < end).nonzero()
        earlier = np.diff((moments < cut).nonzero()[0].searchsorted(offsets))
        return self.rows.select(kept.searchsorted(offsets), numbers[kept]), earlier, cut

    def _revealed(
        self, rows: Events, earlier: np.ndarray, is_new: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """A mask of each user's `earlier` rows and of a share of their others: the first, or some at random."""
        count, owner, others = len(rows), rows.owner, rows.lengths - earlier
        if self.timed:
            # Many users have all their rows on one day, and would teach nothing of taste if only the cut divided them.
            share, in_order = random.random(count) * (random.random(count) < 0.5), random.random(count) < 0.5
        else:
            share = np.sqrt(random.random(count)) if self.next_item else random.uniform(*REVEALED_SHARE, count)
            in_order = np.full(count, self.next_item)
        few = random.random(count) < self.settings.short_histories
        share[few] = np.minimum(share, FEW_ROWS ** random.random(count) / others)[few]
        share[is_new] = 0
        place = np.arange(len(owner)) - (rows.offsets[:-1] + earlier)[owner]
        lots = np.where(in_order[owner], (place + 1) / others[owner], random.random(len(owner), np.float32))
        return (place < 0) | (lots < share[owner])

    def _sessions(
        self, history: Events, hidden: Events, cut: int, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, Events]:
        """The shown items, their answers, and the rows that are still hidden."""
        settings, padding = self.settings, self.items
        width = min(settings.session_steps, len(self.popular) // 2) if settings.episodes else 0
        shown = np.full((len(history), width), padding)
        if not width:
            return shown, shown < padding, hidden
        users = np.arange(settings.histories, len(history))
        own = hidden.take(users)
        asked = self._questions(own, width, cut, random)
        if not self.repeats:
            asked[_matches(history.take(users), asked)[0]] = padding
        shown[users] = asked = np.take_along_axis(asked, np.argsort(asked == padding, axis=1, kind="stable"), 1)
        liked, answered = np.zeros(shown.shape, bool), np.zeros(len(hidden.item), bool)
        liked[users] = _matches(own.likes(), asked)[0]
        answered[hidden.offsets[users[0]] :] = _matches(own, asked)[1]
        if self.session_repeat_probability:
            answered &= ~hidden.liked | (random.random(len(answered)) >= self.session_repeat_probability)
        return shown, liked, hidden.where(~answered)

    def _questions(self, own: Events, width: int, cut: int, random: np.random.Generator) -> np.ndarray:
        """Up to `width` items for each user, newest first, chosen without any policy."""
        count = len(own)
        # Each session leans to a taste, as a policy's would. It is drawn blind to the user's.
        leaning = 1 + random.standard_normal((count, self.leanings.shape[1]), np.float32) @ self.leanings.T
        appeal = self.timeline.counts(self.popular, cut)[:, LIKES - KINDS] * leaning.clip(0.01)
        lots = random.standard_exponential(appeal.shape) / (appeal.astype(float) ** 4 + 1e-9)
        asked, steps = self.popular[lots.argsort(1)[:, :width]], random.integers(width + 1, size=count)

        # Some users volunteer a few rows of their own instead, as on a sign-up page.
        volunteers, lengths = random.random(count) < VOLUNTEER_SHARE, own.lengths[:, None]
        steps[volunteers] = np.minimum(FEW_ROWS ** random.random(count), own.lengths - 1)[volunteers]
        places = steps[:, None] - 1 - np.arange(width)
        if not (self.timed or self.next_item):
            places += random.integers(lengths + 1)
        asked[volunteers] = np.append(own.item, [0])[own.offsets[:-1, None] + places % lengths.clip(1)][volunteers]
        return np.where(np.arange(width) < steps[:, None], asked, self.items)


def _weighted(weights: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    cumulative = np.cumsum(weights)
    return cumulative.searchsorted(random.random(count) * cumulative[-1], side="right")


def _matches(rows: Events, shown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of `shown` are among their user's `rows`, and which of `rows` were shown."""
    owner = rows.owner
    row, place = np.divmod(np.flatnonzero(shown.take(owner, axis=0) == rows.item[:, None]), shown.shape[1])
    among_rows, were_shown = np.zeros(shown.shape, bool), np.zeros(len(owner), bool)
    among_rows[owner[row], place] = were_shown[row] = True
    return among_rows, were_shown
