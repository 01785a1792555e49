"""The rules of an episode, written once, on arrays with one row for each user in play."""

from typing import Any

import numpy as np

from rllib_rec.config import Config
from rllib_rec.data.feedback import Feedback
from rllib_rec.env.candidates import Candidates
from rllib_rec.env.clicks import examines_next
from rllib_rec.env.user_models import Users
from rllib_rec.env.user_models.base import Step, UserModel

_FLAGS = ("masked", "positive")
_ROW_ARRAYS = ("user", "shown", "liked", "above", "clicked", "examining", "left", "misses", "steps_left")


class Episodes[Kind: Candidates]:
    """As many users at once as `candidates` has slots. All are at the same place of their slates."""

    def __init__(self, config: Config, items: int, candidates: Kind, models: list[UserModel]) -> None:
        self.settings, self.items, self.candidates = config.env, items, candidates
        slots = candidates.slots
        self.users = Users(models, slots)
        self.user = np.zeros(slots, np.int64)
        self.shown = np.full((slots, config.env.steps), items, np.int32)
        self.liked = np.zeros(self.shown.shape, bool)
        self.above = np.zeros((slots, 0), np.int32)
        """The slate so far. `clicked` holds its answers, which the policy hears once it is whole."""
        self.clicked = np.zeros((slots, 0), bool)
        self.examining, self.left = np.ones(slots, bool), np.zeros(slots, bool)
        self.misses, self.steps_left = np.zeros(slots, np.int64), np.zeros(slots, np.int64)

    def begin(self, slots: np.ndarray, users: np.ndarray, lengths: np.ndarray, random: np.random.Generator) -> None:
        """Start the episodes of `users`, once their candidates are set."""
        self.user[slots], self.steps_left[slots], self.shown[slots] = users, lengths, self.items
        self.liked[slots] = self.left[slots] = self.misses[slots] = 0
        self.users.reset(slots, random)

    def feedback(self) -> Feedback:
        return Feedback(self.user.copy(), self.shown.copy(), self.liked.copy(), self.above)

    def live(self) -> np.ndarray:
        """Who is in an episode. Everyone is, where each that ends is replaced at once."""
        return np.ones(len(self.user), bool)

    def show(self, item: np.ndarray, random: np.random.Generator) -> tuple[Step, np.ndarray, np.ndarray]:
        """Fill one place for each user. Returns the step, whose user has left, and whose time is up."""
        examined = self.examining & ~self.left & (self.steps_left > 0)
        liked, worth = self.candidates.take(item)
        liked, sameness, nobody = liked & examined, np.zeros(len(item), np.float32), np.zeros_like(examined)
        misses = np.where(liked, 0, self.misses + examined)
        step = Step(self.user.copy(), item.copy(), liked, sameness, misses, worth * examined, nobody.copy())
        step = self.users.respond(step, examined, random)
        self.misses = np.where(step.liked, 0, self.misses + examined)
        self.left |= step.left
        self.steps_left -= 1

        place = self.above.shape[1]
        self.above, self.clicked = _joined(item[:, None], self.above), _joined(step.liked[:, None], self.clicked)
        if place + 1 < self.settings.slate:
            self.examining = examines_next(self.settings, place, examined, step.liked, random)
            return step, nobody, nobody
        self._hear(self.above, self.clicked)
        self.candidates.release(self.above, self.clicked, random)
        self.above, self.clicked, self.examining = self.above[:, :0], self.clicked[:, :0], ~nobody
        return step, self.left.copy(), (self.steps_left <= 0) & ~self.left

    def _hear(self, shown: np.ndarray, liked: np.ndarray) -> None:
        width = self.shown.shape[1]
        self.shown, self.liked = _joined(shown, self.shown)[:, :width], _joined(liked, self.liked)[:, :width]

    def state(self) -> dict[str, Any]:
        flags = zip(_FLAGS, self.candidates.flags(), strict=True)
        packed: dict[str, Any] = {name: np.packbits(cells, axis=1) for name, cells in flags}
        hidden = [state.copy() for state in self.users.states]
        return packed | {name: getattr(self, name).copy() for name in _ROW_ARRAYS} | {"hidden": hidden}

    def restore(self, state: dict[str, Any]) -> None:
        self.candidates.restore(*(np.unpackbits(state[name], axis=1, count=self.items).view(bool) for name in _FLAGS))
        self.users.states = [hidden.copy() for hidden in state["hidden"]]
        for name in _ROW_ARRAYS:
            setattr(self, name, state[name].copy())


def _joined(newer: np.ndarray, older: np.ndarray) -> np.ndarray:
    return np.concatenate([newer, older], axis=1, dtype=older.dtype)
