"""Replay as one array of records, so that a random draw reads one place in memory."""

from typing import Any

import numpy as np

from rllib_rec.algorithms.returns import Columns
from rllib_rec.config.algorithms import Replay as ReplaySettings


class Replay:
    """A ring of transitions, drawn in proportion to `|TD error| ** alpha`; uniformly where alpha is 0."""

    def __init__(self, settings: ReplaySettings) -> None:
        self.settings = settings
        self.records = np.zeros(0, [])
        self.priority = np.zeros(settings.capacity)
        self.top_priority = 1.0
        self.added = 0

    def __len__(self) -> int:
        return min(self.added, self.settings.capacity)

    def add(self, transitions: Columns) -> None:
        capacity, count = self.settings.capacity, len(transitions["reward"])
        places = (self.added + np.arange(count))[-capacity:] % capacity
        if not len(self.records):
            fields = [(name, values.dtype, values.shape[1:]) for name, values in transitions.items()]
            self.records = np.zeros(capacity, np.dtype(fields, align=True))
        for name, values in transitions.items():
            self.records[name][places] = values[-capacity:]
        self.priority[places] = self.top_priority
        self.added += count

    def sample(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, Columns]:
        """The places drawn, and their columns with an importance `weight` of at most 1."""
        if self.settings.alpha == 0:
            places, weight = random.integers(len(self), size=count), np.ones(count)
        else:
            cumulative = np.cumsum(self.priority[: len(self)])
            # One draw from each equal slice: lower variance, and a sorted search stays in the cache.
            draws = (np.arange(count) + random.random(count)) * (cumulative[-1] / count)
            places = random.permutation(np.searchsorted(cumulative[:-1], draws, side="right"))
            beta = np.interp(self.added, [0, self.settings.beta_steps], [self.settings.beta, 1])
            weight = self.priority[places] ** -beta
        return places, _columns(self.records.take(places)) | {"weight": (weight / weight.max()).astype(np.float32)}

    def prioritize(self, places: np.ndarray, errors: np.ndarray) -> None:
        if self.settings.alpha == 0:
            return
        self.priority[places] = priority = (np.abs(errors) + 1e-3) ** self.settings.alpha
        self.top_priority = max(self.top_priority, float(priority.max()))

    def state(self) -> dict[str, Any]:
        columns, priority = _columns(self.records[: len(self)]), self.priority[: len(self)].copy()
        return {"columns": columns, "priority": priority, "top_priority": self.top_priority, "added": self.added}

    def restore(self, state: dict[str, Any]) -> None:
        self.records, self.added = np.zeros(0, []), 0
        if state["columns"]:
            self.add(state["columns"])
        self.priority[: len(self)] = state["priority"]
        self.top_priority, self.added = state["top_priority"], state["added"]


def _columns(records: np.ndarray) -> Columns:
    return {name: records[name].copy() for name in records.dtype.names or ()}
