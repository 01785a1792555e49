"""Play one whole episode for each user, without exploration."""

from collections.abc import Iterator

import numpy as np

from rllib_rec.env.candidates import CatalogueCandidates
from rllib_rec.env.episodes import Episodes
from rllib_rec.env.user_models.base import Step
from rllib_rec.policy import Scorer, best_items


def play(
    episodes: Episodes[CatalogueCandidates], scorer: Scorer, seeds: np.ndarray, random: np.random.Generator
) -> Iterator[tuple[Step, np.ndarray]]:
    """Each step, and who was still there for it. `seeds` break ties."""
    playing = episodes.steps_left > 0
    while playing.any():
        items, _ = best_items(scorer(episodes.feedback()).contiguous().add_(episodes.candidates.mask), 1, seeds)
        # A user with nothing left to see has finished, so any item will do.
        step, left, out_of_time = episodes.show(items[:, 0].clip(0), random)
        yield step._replace(reward=step.reward * playing), playing
        playing = playing & ~(left | out_of_time)
