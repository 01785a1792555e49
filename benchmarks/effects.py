"""How often `trials --effects` is wrong, over simulated sweeps whose truth is known. Nothing is trained.

python -m benchmarks.effects --sweeps 100
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import optuna
import pandas as pd

from benchmarks.common import arguments, print_markdown
from rllib_rec.config.sweep import Range
from rllib_rec.runs.effects import Search, key_effects
from rllib_rec.sweep.searcher import sampler

SEED_DEVIATION = 0.003
UNIT = Range(low=0, high=1)
RANGES: Search = {"a": UNIT, "b": UNIT, "idle": UNIT}
NAMES: Search = {"a": ["x", "y", "z"], "b": UNIT, "idle": ["x", "y", "z"]}
PLACES = {"x": 0.0, "y": 0.5, "z": 1.0}

# Each is in seed deviations, for keys from 0 to 1. Key `a` is worth 3 unless 16 is named for it, and `idle` nothing.
TRUTHS: dict[str, Callable[[float, float], float]] = {
    "slope": lambda a, b: 3 * a,
    "peak": lambda a, b: 12 * a * (1 - a),
    "beside a peak of 16": lambda a, b: 3 * a + 64 * b * (1 - b),
    "slope of 16": lambda a, b: 16 * a,
    "product of 16": lambda a, b: 16 * a * b,
}


class Design(NamedTuple):
    searcher: str
    search: Search
    settings: int
    seeds: int
    truths: tuple[str, ...] = ("slope", "peak", "beside a peak of 16", "product of 16")


TWO_VALUES: Search = {"a": [0, 1], "b": [0, 1], "idle": [0, 1]}
DESIGNS = {
    "grid 3x3x2, 2 seeds": Design("grid", {"a": [0, 0.5, 1], "b": [0, 0.5, 1], "idle": [0, 1]}, 18, 2),
    "random 24, 2 seeds": Design("random", RANGES, 24, 2),
    "optuna 24, 2 seeds": Design("optuna", RANGES, 24, 2),
    "optuna 6, 2 seeds": Design("optuna", RANGES, 6, 2, ("slope", "slope of 16", "product of 16")),
    # Two values cannot show a peak between them.
    "grid 2x2x2, 2 seeds": Design("grid", TWO_VALUES, 8, 2, ("slope", "product of 16")),
    "grid 2x2x2, 1 seed": Design("grid", TWO_VALUES, 8, 1, ("slope", "product of 16")),
    "optuna 24, names, 2 seeds": Design("optuna", NAMES, 24, 2),
    "optuna 16, 2 seeds": Design("optuna", RANGES, 16, 2),
}


def simulate(design: Design, truth: Callable[[float, float], float], seed: int) -> pd.Series:
    """Whether each key is said to matter. A seed also shifts all of its trials alike."""
    random = np.random.default_rng(seed)
    shifts, planned, scores = random.normal(size=design.seeds), [], []

    def train(values: dict[str, Any]) -> float:
        if values not in planned:
            gain = truth(PLACES.get(values["a"], values["a"]), values["b"])
            planned.append(values)
            scores.append(0.7 + SEED_DEVIATION * (gain + shifts + random.normal(size=design.seeds)))
        return scores[planned.index(values)].mean()

    def draw(trial: optuna.Trial) -> dict[str, Any]:
        return {
            key: trial.suggest_categorical(key, domain) if isinstance(domain, list) else trial.suggest_float(key, 0, 1)
            for key, domain in design.search.items()
        }

    if design.searcher == "grid":
        for point in itertools.product(*design.search.values()):
            train(dict(zip(design.search, point, strict=True)))
    else:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        drawer = sampler(design.settings, seed) if design.searcher == "optuna" else optuna.samplers.RandomSampler(seed)
        study = optuna.create_study(direction="maximize", sampler=drawer)
        study.optimize(lambda trial: train(draw(trial)), design.settings)
    return key_effects(design.search, dict(enumerate(planned)), pd.DataFrame(scores)).set_index("key")["matters"]


def counts(design: Design, truth: Callable[[float, float], float], seeds: range) -> dict[str, int]:
    said = pd.DataFrame([simulate(design, truth, seed) for seed in seeds]).astype("boolean")
    return {
        "idle credited": said["idle"].sum(),
        "idle cleared": (~said["idle"]).sum(),
        "a found": said["a"].sum(),
        "a dismissed": (~said["a"]).sum(),
    }


def main(sweeps: int) -> None:
    for name, design in DESIGNS.items():
        print_markdown([{name: truth} | counts(design, TRUTHS[truth], range(sweeps)) for truth in design.truths])


if __name__ == "__main__":
    main(arguments(__doc__, sweeps=100).sweeps)
