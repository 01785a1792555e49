"""Satiation: a like is worth less the more it resembles what was just seen."""

import numpy as np

from rllib_rec.data.categories import unit_rows
from rllib_rec.env.user_models.base import Items, Step, UserModel

DECAY, GAIN = 0.8, 0.4


class Sameness(UserModel):
    """Fills in `step.sameness = z . c`, where `c` is the item's unit category vector; then `z = 0.8 z + 0.4 c`."""

    def __init__(self, items: Items) -> None:
        self.categories = unit_rows(items.categories)

    def reset(self, users: int, random: np.random.Generator) -> np.ndarray:
        return np.zeros((users, self.categories.shape[1]), np.float32)

    def step(self, state: np.ndarray, step: Step, random: np.random.Generator) -> tuple[np.ndarray, Step]:
        shown = self.categories[step.item]
        return DECAY * state + GAIN * shown, step._replace(sameness=np.einsum("uc,uc->u", state, shown))


def fatigue(step: Step) -> Step:
    return step._replace(reward=step.reward * np.clip(1 - step.sameness, 0, 1))
