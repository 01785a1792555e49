"""What is held out, and how it is measured."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from rllib_rec.config.section import Section

Metric = Literal[
    "hr_at_10",
    "dcg_at_10",
    "full_hr_at_10",
    "full_ndcg_at_10",
    "recall_at_10",
    "mrr_at_10",
    "coverage",
    "episode_return",
]
METRICS: tuple[str, ...] = get_args(Metric)
"""Those that every run has. `evaluation.k` adds more."""
K = 10


class Split(Section):
    by: Literal["time", "random", "last", "users"] | None = None
    """Hold out the latest rows, random rows, each user's last likes, or whole users. Unset: by time, if logged."""
    test: str | None = None
    """A test file of your own, laid out like the log. `split.by` then holds out validation rows only."""
    seed: int = Field(0, ge=0)
    """Seed of the split, the negatives and the ties, so that every trial and baseline faces the same cases."""
    version: int | None = Field(None, ge=1, le=2)
    """2 limits the weight of bots and of coarse times; 1 does not. Unset: 2 in a new run, and 1 in a stored one."""

    @property
    def is_robust(self) -> bool:
        return self.version == 2


class Evaluation(Section):
    k: tuple[Annotated[int, Field(ge=1, le=1000)], ...] = ()
    """Cut-offs besides 10, such as `[20, 50]`, for `full_hr_at_K`, `full_ndcg_at_K`, `recall_at_K` and `mrr_at_K`."""
    max_users: int = Field(10_000, ge=1)
    """Held-out users beyond this many are left out at random."""
    episode_users: int = Field(500, ge=1)
    """Validation users who also play an episode. In the test, all do."""
    tracked_user: str | None = None
    """The user whose own curve is reported. Unset: the one with the most validation likes."""

    @property
    def cutoffs(self) -> list[int]:
        return sorted({K, *self.k})
