"""What each user in play may still be shown, and which of it they will like."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from rllib_rec.arrays import fill_cells, product, to_numpy, to_tensor, top_k
from rllib_rec.config import Config
from rllib_rec.data.events import Events
from rllib_rec.data.feedback import is_repeatable


class Candidates(Protocol):
    slots: int

    def best_match(self, queries: Tensor, item_vectors: Tensor, base: Tensor | None = None) -> np.ndarray:
        """Each user's candidate with the largest `base + query . vector`."""

    def take(self, item: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take one item from each user's candidates. Returns whether they like it, and what that is worth."""

    def release(self, shown: np.ndarray, liked: np.ndarray, rng: np.random.Generator) -> None:
        """Make the repeatable items of a complete slate candidates again. Both arrays have shape (slots, env.slate)."""

    def flags(self) -> tuple[np.ndarray, np.ndarray]:
        """Which items are masked and which are positives, as slots by items."""

    def restore(self, masked: np.ndarray, positive: np.ndarray) -> None: ...


class CatalogueCandidates:
    """Every item that is not masked. The arrays are on the config's device."""

    def __init__(self, slots: int, items: int, config: Config, session_repeat_probability: float | None = None) -> None:
        self.slots, self.items, self.steps = slots, items, config.env.steps
        self.session_repeat_probability = session_repeat_probability
        self.mask = torch.zeros(slots, items, device=config.resources.device)
        """Minus infinity for what cannot be shown, else 0; ready to add to scores."""
        self.positive = torch.zeros_like(self.mask, dtype=torch.bool)
        self.values: np.ndarray | None = None

    def reset(self, slots: np.ndarray, masked: Events, positives: Events) -> np.ndarray:
        """Returns the lengths of these users' episodes."""
        for cells, rows, value in [(self.mask, masked, -np.inf), (self.positive, positives, True)]:
            cells.index_fill_(0, to_tensor(slots, cells), 0)
            fill_cells(cells, rows, value, at=slots)
        self.set_values(slots, positives)
        return np.minimum(self.steps, self.items - masked.lengths)

    def set_values(self, slots: np.ndarray, positives: Events) -> None:
        """Of a like that recurs, the latest value counts."""
        if positives.value is not None:
            if self.values is None:
                self.values = np.zeros((self.slots, self.items), np.float32)
            self.values.put(positives.cells(self.items, slots), positives.value)

    def best_match(self, queries: Tensor, item_vectors: Tensor, base: Tensor | None = None) -> np.ndarray:
        scores = product(queries, item_vectors.T).add_(self.mask)
        return to_numpy(top_k(scores if base is None else scores.add_(base), 1))[:, 0]

    def take(self, item: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells = np.arange(self.slots) * self.items + item
        index = to_tensor(cells, self.mask)
        liked = to_numpy(self.positive.take(index) & (self.mask.take(index) == 0))
        self.mask.view(-1).index_fill_(0, index, -np.inf)
        return liked, liked.astype(np.float32) if self.values is None else liked * self.values.take(cells)

    def release(self, shown: np.ndarray, liked: np.ndarray, rng: np.random.Generator) -> None:
        """A released item is liked again with `session_repeat_probability`."""
        slots, positions = is_repeatable(liked, self.session_repeat_probability is not None).nonzero()
        if len(slots):
            index = to_tensor(slots * self.items + shown[slots, positions], self.mask)
            self.mask.view(-1).index_fill_(0, index, 0)
            self.positive.view(-1)[index] = to_tensor(
                rng.random(len(slots)) < (self.session_repeat_probability or 0), self.mask
            )

    def flags(self) -> tuple[np.ndarray, np.ndarray]:
        return to_numpy(self.mask < 0), to_numpy(self.positive)

    def restore(self, masked: np.ndarray, positive: np.ndarray) -> None:
        self.mask.zero_().masked_fill_(to_tensor(masked, self.mask), -np.inf)
        self.positive = to_tensor(positive, self.mask)
