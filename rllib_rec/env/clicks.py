"""Which places of a slate a user examines (Chuklin, Markov and de Rijke 2015). An examined like is a click."""

import numpy as np

from rllib_rec.config.env import Env


def examines_next(
    settings: Env, place: int, examined: np.ndarray, clicked: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Who examines the place after `place`, which counts from 0."""
    if settings.click_model == "cascade":
        return examined & ~clicked
    if settings.click_model == "position":
        return random.random(len(examined)) < settings.continuation ** (place + 1)
    satisfied = clicked & (random.random(len(examined)) < settings.satisfaction)
    return examined & ~satisfied & (random.random(len(examined)) < settings.continuation)
