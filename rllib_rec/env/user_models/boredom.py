"""EasyRL4Rec's rule for KuaiRec: users leave when a category comes up too often."""

import numpy as np

from rllib_rec.env.user_models.base import Items, Step, UserModel

WINDOW, TOLERATED = 9, 1


class Boredom(UserModel):
    """The user leaves if one of the item's categories occurs more than once among the 9 items before it."""

    def __init__(self, items: Items) -> None:
        # The last row is for the places that nothing has filled yet.
        self.categories = np.pad(items.categories, ((0, 1), (0, 0))).astype(np.int8)

    def reset(self, users: int, random: np.random.Generator) -> np.ndarray:
        return np.full((users, WINDOW), -1)

    def step(self, state: np.ndarray, step: Step, random: np.random.Generator) -> tuple[np.ndarray, Step]:
        bored = (self.categories[state].sum(1) * self.categories[step.item] > TOLERATED).any(1)
        return np.column_stack([step.item, state[:, :-1]]), step._replace(left=step.left | bored)
