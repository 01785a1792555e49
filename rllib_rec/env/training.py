"""The episodes that the policy trains on."""

from typing import Any

import numpy as np

from rllib_rec.config import Config
from rllib_rec.data.categories import novelty
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events
from rllib_rec.data.starts import Starts, StartSampler
from rllib_rec.env.candidates import Candidates, CatalogueCandidates
from rllib_rec.env.episodes import Episodes
from rllib_rec.env.sampled_candidates import SampledCandidates
from rllib_rec.env.user_models import user_models
from rllib_rec.env.user_models.base import Items

POPULARITY_BANDS = 4


def training_episodes(dataset: Dataset, config: Config, slots: int) -> TrainingEpisodes:
    return (ClassicEpisodes if config.env.candidates == "sample" else CatalogueEpisodes)(dataset, config, slots)


class TrainingEpisodes[Kind: Candidates](Episodes[Kind]):
    """Episodes that start anew on request, with a user of the training rows."""

    def __init__(self, dataset: Dataset, config: Config, candidates: Kind, new_user_share: float) -> None:
        super().__init__(config, dataset.items, candidates, user_models(config.env, Items.of(dataset)))
        self.start_sampler, self.new_user_share = StartSampler(dataset, config), new_user_share
        self.starts = self.start_sampler.draw(candidates.slots, 1, np.random.default_rng(0))
        self.hindsight = np.zeros((candidates.slots, POPULARITY_BANDS), np.float32)
        """How many items of each band the user would like, against the average user. Only critics may read it."""

    def reset(self, slots: np.ndarray, random: np.random.Generator, starts: Starts | None = None) -> Events:
        """Returns the histories that the new users reveal."""
        starts = starts or self.start_sampler.draw(len(slots), self.new_user_share, random)
        for column, values in zip(self.starts, starts, strict=True):
            column[slots] = values
        history, hidden = self.start_sampler.divide(starts)
        self.begin(slots, starts.user, self._set_candidates(slots, history, hidden.likes(), random), random)
        return history

    def _set_candidates(
        self, slots: np.ndarray, history: Events, positives: Events, random: np.random.Generator
    ) -> np.ndarray:
        raise NotImplementedError

    def history(self) -> Events:
        if not self.starts.share.any():
            return Events.empty(len(self.user))
        return self.start_sampler.divide(self.starts)[0]

    def state(self) -> dict[str, Any]:
        return super().state() | {"starts": [column.copy() for column in self.starts]}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.starts = Starts(*(column.copy() for column in state["starts"]))


class CatalogueEpisodes(TrainingEpisodes[CatalogueCandidates]):
    """Part of a user's rows is their history. Any other item may be shown, and their other likes are rewarded."""

    def __init__(self, dataset: Dataset, config: Config, slots: int) -> None:
        candidates = CatalogueCandidates(slots, dataset.items, config, dataset.session_repeat_probability)
        super().__init__(dataset, config, candidates, config.env.new_user_share)
        self.repeats, likes = dataset.repeats, dataset.train.like_counts
        self.band = (POPULARITY_BANDS * novelty(dataset.like_rate)).astype(int).clip(max=POPULARITY_BANDS - 1)
        self.usual_likes = likes[likes > 0].mean() / POPULARITY_BANDS

    def _set_candidates(
        self, slots: np.ndarray, history: Events, positives: Events, random: np.random.Generator
    ) -> np.ndarray:
        self._count_likes(slots, positives)
        return self.candidates.reset(slots, Events.empty(len(slots)) if self.repeats else history, positives)

    def _count_likes(self, slots: np.ndarray, positives: Events) -> None:
        cells = positives.owner * POPULARITY_BANDS + self.band[positives.item]
        counts = np.bincount(cells, minlength=len(slots) * POPULARITY_BANDS).reshape(len(slots), POPULARITY_BANDS)
        self.hindsight[slots] = 1.5 * (np.sqrt(counts / self.usual_likes) - 1)

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        slots, positives = np.arange(len(self.user)), self.start_sampler.divide(self.starts)[1].likes()
        self.candidates.set_values(slots, positives)
        self._count_likes(slots, positives)


class ClassicEpisodes(TrainingEpisodes[SampledCandidates]):
    """A step for each of a user's likes, among those and as many other items. Only the latest likes are kept."""

    def __init__(self, dataset: Dataset, config: Config, slots: int) -> None:
        super().__init__(dataset, config, SampledCandidates(slots, dataset.items), 1)
        width = 5 if config.model.recent is None else config.model.recent
        self.shown, self.liked = np.full((slots, width), self.items, np.int32), np.zeros((slots, width), bool)

    def _set_candidates(
        self, slots: np.ndarray, history: Events, positives: Events, random: np.random.Generator
    ) -> np.ndarray:
        return self.candidates.reset(slots, positives, random)

    def _hear(self, shown: np.ndarray, liked: np.ndarray) -> None:
        before = self.shown, self.liked
        super()._hear(shown, liked)
        self.shown, self.liked = np.where(liked, self.shown, before[0]), np.where(liked, self.liked, before[1])
