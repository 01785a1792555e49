"""After RecSim's long-term satisfaction: liking something off the beaten track makes later likes worth more."""

import numpy as np
from scipy.special import expit

from rllib_rec.env.user_models.base import Step, UserModel

DECAY, GAIN, FAMILIAR = 0.95, 6, 0.2


class Discovery(UserModel):
    """`reward = like * sigmoid(s)`, then `s = 0.95 s + 6 * like * (novelty - 0.2)`."""

    def reset(self, users: int, random: np.random.Generator) -> np.ndarray:
        return np.zeros(users, np.float32)

    def step(self, state: np.ndarray, step: Step, random: np.random.Generator) -> tuple[np.ndarray, Step]:
        satisfaction = DECAY * state + GAIN * (self.items.novelty[step.item] - FAMILIAR) * step.liked
        return satisfaction, step._replace(reward=step.reward * expit(state))
