"""What a user model is: a response to each recommendation, with a memory of its own."""

from abc import ABC, abstractmethod
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rllib_rec.data.categories import categories, novelty
from rllib_rec.data.dataset import Dataset

if TYPE_CHECKING:
    import pandas as pd


class Step(NamedTuple):
    """One recommendation to each user; every field is an array with one entry a user."""

    user: np.ndarray
    item: np.ndarray
    liked: np.ndarray
    sameness: np.ndarray
    """How like the recently seen items this one is: the `z . c` of the fatigue model."""
    misses: np.ndarray
    """Misses in a row, this step included."""
    reward: np.ndarray
    left: np.ndarray


class Items:
    """The catalogue, with a row for each value of `step.item`."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    @staticmethod
    @lru_cache(maxsize=1)
    def of(dataset: Dataset) -> Items:
        """The same one for each block of users, as clustering a catalogue takes a while."""
        return Items(dataset)

    @cached_property
    def ids(self) -> np.ndarray:
        return self.dataset.catalogue["item"].to_numpy()

    @cached_property
    def categories(self) -> np.ndarray:
        return categories(self.dataset)

    @cached_property
    def novelty(self) -> np.ndarray:
        return novelty(self.dataset.like_rate)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The items file."""
        return self.dataset.catalogue.to_pandas()


class UserModel(ABC):
    """A class of your own needs these three methods, but need not inherit them."""

    def __init__(self, items: Items) -> None:
        self.items = items

    @abstractmethod
    def reset(self, users: int, random: np.random.Generator) -> np.ndarray:
        """The hidden state of this many new users, a row each."""

    @abstractmethod
    def step(self, state: np.ndarray, step: Step, random: np.random.Generator) -> tuple[np.ndarray, Step]:
        """The next state, and the step as it turned out. The policy observes the `liked` that is returned."""
