"""The chance of a click, what it pays and the chance of leaving, given the user, the item and the session so far."""

from collections.abc import Callable
from functools import wraps
from threading import RLock
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from rllib_rec.blocks import threads
from rllib_rec.data.categories import categories
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.sessions import Sessions
from rllib_rec.env.learned.ensemble import Ensemble
from rllib_rec.env.learned.inputs import Inputs, Past
from rllib_rec.env.learned.items import FOLDS, PRIOR_ROWS, ItemEffects
from rllib_rec.env.learned.taste import Taste

# Tastes and items' figures use every row, and the networks a sample of this many.
MOST_ROWS, BLOCK_ROWS = 250_000, 4096

_FITTING = RLock()


def once[Fitted](fit: Callable[..., Fitted]) -> Callable[..., Fitted]:
    """Keeps `fit(dataset, ...)` in the dataset, with which it travels to every process of a run."""

    @wraps(fit)
    def fitted(dataset: Dataset, *given: Any) -> Fitted:
        with _FITTING:
            if (key := (fit.__name__, *given)) not in dataset.fitted:
                with threads(1):  # So that it comes out the same whenever a run is resumed or evaluated.
                    dataset.fitted[key] = fit(dataset, *given)
            return dataset.fitted[key]

    return fitted


class Question(NamedTuple):
    """The inputs of one prediction, and what it would be without a network."""

    x: np.ndarray
    offset: np.ndarray


class Example(NamedTuple):
    x: np.ndarray
    offset: np.ndarray
    target: np.ndarray
    user: np.ndarray
    binary: bool

    def without_last(self, columns: int) -> Example:
        return self._replace(x=self.x[:, :-columns])


class Behaviour:
    """Of the users of some sessions. The items' own figures come from the training rows, whichever these are."""

    def __init__(self, dataset: Dataset, sessions: Sessions) -> None:
        assert dataset.sessions is not None
        self.sessions, rows = sessions, dataset.sessions.rows
        self.effects, self.inputs = _items_of(dataset)
        self.taste = Taste(sessions.rows, self.inputs.units[:-1], self.effects)
        self.leaving = _leaving_by_step(dataset.sessions)
        self.unit = 1.0 if rows.value is None else float(np.abs(rows.value[rows.liked]).mean()) or 1.0

    def context(self, past: Past, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        """The columns that tell which items were shown earlier come last."""
        fold = user % FOLDS
        own = self.effects.logit[fold, item], np.arcsinh(self.usual_value(user, item) / self.unit)
        return np.column_stack([*own, self.inputs.blind(past, fold, item), self.inputs.earlier(past, fold, item)])

    def usual_value(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        return self.effects.value[user % FOLDS, item]

    def click(self, context: np.ndarray, taste: np.ndarray) -> Question:
        return Question(np.column_stack([taste, context]), taste)

    def value(self, context: np.ndarray) -> Question:
        """As a multiple of the item's usual value."""
        return Question(context, np.ones(len(context), np.float32))

    def leave(self, context: np.ndarray, clicked: np.ndarray, steps: np.ndarray) -> Question:
        return Question(np.column_stack([clicked, context]), self.leaving.take(steps, mode="clip"))

    def examples(self) -> dict[str, Example]:
        rows, count = self.sessions.rows, len(self.sessions.place)
        used = np.sort(np.random.default_rng(0).permutation(count)[:MOST_ROWS])
        user, item, clicked = rows.owner[used], rows.item[used], rows.liked[used]
        blocks = np.array_split(np.arange(len(used)), len(used) // BLOCK_ROWS + 1)
        context = np.concatenate([self.context(Past.of(self.sessions, used[at]), user[at], item[at]) for at in blocks])
        examples = {
            "click": Example(*self.click(context, self.taste.left_out[used]), clicked, user, True),
            "leave": Example(
                *self.leave(context, clicked, self.sessions.place[used]), self.sessions.left[used], user, True
            ),
        }
        if rows.value is not None and clicked.any():
            usual = self.usual_value(user, item)[clicked]
            multiple = np.divide(rows.value[used][clicked], usual, np.ones_like(usual), where=usual != 0)
            # One huge order must not be all that the squared error sees.
            multiple = multiple.clip(*np.quantile(multiple, [0.002, 0.998]))
            examples["value"] = Example(*self.value(context[clicked]), multiple, user[clicked], False)
        return examples


def _leaving_by_step(sessions: Sessions) -> np.ndarray:
    """Logits, the last for steps that no session reached. A network alone would blur a fixed length of page."""
    ended, reached = (np.append(np.bincount(sessions.place, each), [0]) for each in (sessions.left, None))
    chances = (ended + PRIOR_ROWS * sessions.left.mean()) / (reached + PRIOR_ROWS)
    return logit(chances.clip(1e-5, 1 - 1e-5)).astype(np.float32)


@once
def _items_of(dataset: Dataset) -> tuple[ItemEffects, Inputs]:
    assert dataset.sessions is not None
    effects = ItemEffects(dataset.sessions.rows, dataset.items)
    return effects, Inputs(categories(dataset), effects)


@once
def behaviour_of(dataset: Dataset, sessions: Sessions) -> Behaviour:
    return Behaviour(dataset, sessions)


@once
def networks_of(dataset: Dataset, sessions: Sessions) -> dict[str, Ensemble]:
    return {name: Ensemble(*example) for name, example in behaviour_of(dataset, sessions).examples().items()}
