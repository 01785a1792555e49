"""The few numbers that say how much is known of a user, and so what to rely on."""

import numpy as np
from torch import Tensor

from rllib_rec.data.events import Events

CONTEXT = 8
FADE = 0.7
NO_HISTORY, STEPS, NO_MISSES = 2, 4, 7


def ages_of(history: Events, now: float, span: float) -> np.ndarray:
    """Each row's age as a share of `span`, at `now` or at its user's last row if that is later. Zero without times."""
    if history.time is None or not len(history.item):
        return np.zeros(len(history.item))
    present = np.maximum(history.time[history.offsets[1:] - 1], now)
    return (present.repeat(history.lengths) - history.time) / span


def of_history(history: Events, likes: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """The numbers of likes and of misses, how nearly there is no like, and the time since the last row."""
    idle = np.append([0], ages)[history.offsets[1:]] * (history.lengths > 0)
    sizes = np.log1p([likes, history.lengths - likes]) / 2 - 1
    return np.stack([*sizes, FADE**likes, np.log1p(1000 * idle.clip(0, 1)) / 3], 1)


def of_session(steps: np.ndarray, likes: np.ndarray) -> np.ndarray:
    """The numbers of answers and of likes, their ratio, and how nearly there is no miss."""
    return np.stack([np.log1p(steps) / 2, np.log1p(likes) / 2, likes / (steps + 2), FADE ** (steps - likes)], 1)


def familiarity(context: Tensor) -> Tensor:
    """0 for a user of whom nothing is known, rising to 1 with their likes; 1 once they have answered."""
    return 1 - context[:, NO_HISTORY, None] * (context[:, STEPS, None] == 0)


def probing(context: Tensor) -> Tensor:
    """Near 1 for a user with no history who has turned a few items down; 0 without a miss in the session."""
    return context[:, NO_HISTORY, None] * (1 - context[:, NO_MISSES, None] ** 3)
