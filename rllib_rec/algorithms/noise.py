"""Exploration noise."""

import numpy as np


class OrnsteinUhlenbeck:
    """One process for each user: `x += -theta * x + sigma * N(0, I)`, with `mu = 0` and `dt = 1`."""

    def __init__(self, users: int, size: int, sigma: float, theta: float) -> None:
        self.sigma, self.theta = sigma, theta
        self.x = np.zeros((users, size), np.float32)

    def step(self, random: np.random.Generator) -> np.ndarray:
        self.x = (1 - self.theta) * self.x + self.sigma * random.standard_normal(self.x.shape, np.float32)
        return self.x

    def reset(self, users: np.ndarray) -> None:
        self.x[users] = 0
