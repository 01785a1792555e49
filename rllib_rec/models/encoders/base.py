"""What the ranker asks of an encoder."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from rllib_rec.config import Config
from rllib_rec.data.events import Events, offsets_of


class Session(NamedTuple):
    """The visit so far, one row a user."""

    shown: np.ndarray
    """Newest first, and padded at the end with the number of items."""
    liked: np.ndarray
    context: Tensor
    """CONTEXT numbers: the size and age of the history, and the session's progress."""
    taste: Tensor
    """TOPICS numbers: the posterior mean of the user's taste, given the session's answers."""

    def likes(self) -> Events:
        """Oldest first, as in a history."""
        liked = self.liked[:, ::-1]
        return Events(offsets_of(liked.sum(1)), self.shown[:, ::-1][liked], liked[liked])


class Encoder(nn.Module, ABC):
    """From a history and the session so far to a user vector, which the ranker matches with the items' vectors.

    `vectors` has a row of `model.dim` numbers for each item, and a last row of zeros for padding. An encoder
    holds nothing by user or by item, so that it serves new users and outlives a catalogue.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.width = config.model.dim
        """The size of the user vector."""

    def encode_history(self, history: Events, vectors: Tensor) -> Any:
        """The work that need not be done again at each step of a session."""
        return history

    @abstractmethod
    def forward(self, history: Any, session: Session, vectors: Tensor) -> Tensor:
        """Users by `width`. `history` is what `encode_history` returned."""
