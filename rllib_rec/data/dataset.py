"""All that training may know of a log: the training rows, what is derived from them, and validation cases."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from rllib_rec.config import Config
from rllib_rec.data.cases import Cases, distinct
from rllib_rec.data.events import Events
from rllib_rec.data.factors import principal_components, starting_vectors
from rllib_rec.data.likes import logged_events, require_learnable
from rllib_rec.data.log import Log
from rllib_rec.data.sessions import Sessions
from rllib_rec.data.split import Part, Partition, split_of
from rllib_rec.errors import UserError

MAX_GENRES = 20


@dataclass(frozen=True, eq=False)
class Dataset:
    train: Events
    """By the log's user indices. A user whose rows are all held out has none here, and an outlier only their latest."""
    validation: Cases
    tracked_case: int
    """The place of the tracked user among the validation users."""
    like_rate: np.ndarray
    """Share of the training users who like each item."""
    components: np.ndarray
    starting_vectors: np.ndarray
    genre_names: tuple[str, ...]
    genres: np.ndarray
    """Items by `genre_names`."""
    catalogue: pa.Table
    """A row for each item that training knows: `item` (its id), and the columns of the items file."""
    repeats: bool = False
    """Whether an item that the user had may be recommended again."""
    sessions: Sessions | None = None
    """The training sessions, under `env.learned`."""
    session_repeat_probability: float | None = None
    """The probability that a user likes a liked item again in the same session. None if it is not recommended again."""
    fitted: dict[Any, Any] = field(default_factory=dict, repr=False)
    """The user models fitted so far."""
    breaks_time_ties: bool = False
    """Whether `Timeline` spreads the users of a coarse timestamp over its time bins."""

    @property
    def users(self) -> int:
        return len(self.train)

    @property
    def items(self) -> int:
        return len(self.like_rate)

    @property
    def session_repeats(self) -> bool:
        return self.session_repeat_probability is not None

    @property
    def topics(self) -> np.ndarray:
        """Each item's unit topic vector; zero for an item without a training like."""
        return self.components / np.linalg.norm(self.components, axis=1, keepdims=True).clip(1e-12)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # RLlib deep-copies its config, and so this, a dozen times for each Algorithm.
        return self


def dataset_key(config: Config) -> str:
    """Configs with the same key prepare the same `Dataset` from a log."""
    sessions = config.env.learned and float(config.env.session_gap)  # Its default is an int until it is validated.
    return repr((config.data, config.split, config.evaluation, config.model.dim, config.env.min_likes, sessions))


def prepare(log: Log, config: Config, through: Part = "train", *, factorize: bool = True) -> Dataset:
    """Of the rows up to and including the part `through`. Past "train", validation metrics mean nothing.

    Without `factorize`, every check runs, but `components` and `starting_vectors` have no columns.
    """
    require_learnable(log, logged_events(log, config.data).liked)
    known = Partition(log, config, through)
    rows = known.truncate_outliers(known.rows)
    likes = distinct(rows.likes()).matrix(known.items)
    likes_per_user = np.diff(likes.indptr)
    if likes.nnz:  # Otherwise the split is the cause, which `cases` reports.
        _validate_min_likes(int(likes_per_user.max()), config.env.min_likes)
    validation, catalogue = known.cases("validation"), log.items.take(known.order[: known.items])
    like_rate = np.asarray(likes.sum(axis=0)).ravel() / np.count_nonzero(likes_per_user)
    components, vectors = _factorize_likes(likes, config.model.dim) if factorize else np.zeros((2, known.items, 0))
    return Dataset(
        rows,
        validation,
        _tracked_case(log, validation, config.evaluation.tracked_user),
        like_rate.astype(np.float32),
        components,
        vectors,
        *_commonest_genres(catalogue),
        catalogue,
        known.repeats,
        known.sessions() if config.env.learned else None,
        known.compute_session_repeat_probability(),
        breaks_time_ties=known.split.is_robust,
    )


def _factorize_likes(likes: csr_matrix, dim: int) -> tuple[np.ndarray, np.ndarray]:
    # One thread each, so that the factors come out the same whenever a run is resumed or evaluated.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(2) as pool:
        components, vectors = pool.submit(principal_components, likes), pool.submit(starting_vectors, likes, dim)
    return components.result(), vectors.result()


def _validate_min_likes(max_liked_items: int, min_likes: int) -> None:
    if max_liked_items >= min_likes:
        return
    hint = f"Lower it with --set env.min_likes={max_liked_items}."
    if max_liked_items < 2:
        hint = (
            "A model learns from users who like several items: check that the item column is the right one "
            "(--set data.columns.item=COLUMN), or give a log with more items for each user."
        )
    raise UserError(
        f"No user likes env.min_likes={min_likes} distinct items in the training split; "
        f"the maximum is {max_liked_items}. {hint}"
    )


def before_test(log: Log, config: Config) -> Part:
    """The last part that a model may learn from: only a time split brings it up to date for the test."""
    return "validation" if split_of(config, log).by == "time" else "train"


def prepare_test_cases(log: Log, config: Config) -> Cases:
    """In the indices of the `Dataset` through `before_test`."""
    return Partition(log, config, before_test(log, config)).cases("test")


def _tracked_case(log: Log, validation: Cases, user: str | None) -> int:
    if user is None:
        return int(validation.positives.lengths.argmax())
    ids = log.users["user"].take(validation.users).to_pylist()
    if user not in ids or validation.positives.lengths[ids.index(user)] == 0:
        raise UserError(f"evaluation.tracked_user={user} has no validation like: choose another, or leave it unset.")
    return ids.index(user)


def genres_of(items: pa.Table) -> list[list[str]]:
    listed = items["genres"].to_pylist() if "genres" in items.column_names else [None] * len(items)
    return [genres or [] for genres in listed]


def _commonest_genres(items: pa.Table) -> tuple[tuple[str, ...], np.ndarray]:
    listed = genres_of(items)
    counts = Counter(genre for genres in listed for genre in genres)
    names = tuple(sorted(name for name, _ in counts.most_common(MAX_GENRES)))
    return names, np.array([[name in genres for name in names] for genres in listed], np.float32)
