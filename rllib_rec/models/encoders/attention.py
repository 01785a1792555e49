"""`taste`, with attention over the latest likes that knows the time between them."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rllib_rec.arrays import latest_first, rows_of
from rllib_rec.config import Config
from rllib_rec.data.events import Events
from rllib_rec.errors import UserError
from rllib_rec.models.encoders.base import Session
from rllib_rec.models.encoders.taste import HEADS, Sums, Taste

# Ages are bucketed by powers of three in the log's own unit, from the same second to years.
AGE_BUCKETS, AGED_PLACES = 18, 6


class History(NamedTuple):
    sums: Sums
    ages: np.ndarray
    """The bucket of each latest like's time before the very last."""


class Attention(Taste):
    """The last like is the only query, which costs a fraction of a transformer's every-pair attention.

    As in HSTU (Zhai et al. 2024) the weights are pointwise, with biases for place and age, and the layer is gated.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        dim, hidden = config.model.dim, config.model.hidden
        if not self.recent:
            raise UserError("model.encoder=attention attends to the latest likes: set model.recent above 0.")
        self.query = nn.Linear(dim, HEADS * dim)
        self.age_bias = nn.Parameter(torch.zeros(AGE_BUCKETS, HEADS))
        self.pace = nn.Parameter(torch.zeros(AGED_PLACES * AGE_BUCKETS, hidden))
        self.norm, self.gated = nn.LayerNorm(hidden), nn.Linear(hidden, 2 * hidden)

    @staticmethod
    def usual_recent(config: Config) -> int:
        return 30

    def encode_history(self, history: Events, vectors: Tensor) -> History:
        sums = super().encode_history(history, vectors)
        ages = np.zeros(sums.latest.shape, np.int64)
        likes = history.likes()
        if likes.time is not None and len(likes.time):
            times = likes.time[(likes.offsets[1:, None] - 1 - np.arange(self.recent)).clip(0)]
            ages = np.ceil(np.log1p((times[:, :1] - times).clip(0)) / np.log(3)).astype(np.int64)
        return History(sums, np.where(sums.latest < len(vectors) - 1, ages.clip(max=AGE_BUCKETS - 2), AGE_BUCKETS - 1))

    def forward(self, history: History, session: Session, vectors: Tensor) -> Tensor:
        latest = rows_of(vectors, latest_first(session.shown, session.liked, history.sums.latest))
        ages = latest_first(np.zeros_like(session.shown), session.liked, history.ages)
        queries = self.query(latest[:, 0]).unflatten(1, (HEADS, -1))
        weights = 2 * self.recency * (queries @ latest.mT + 3 * rows_of(self.age_bias, ages).mT).sigmoid()
        inputs = self.inputs(history.sums, session, vectors, weights @ latest)
        paces = ages[:, :AGED_PLACES]
        pace = rows_of(self.pace, paces + AGE_BUCKETS * np.arange(paces.shape[1])).sum(1)
        hidden = self.dropout(F.gelu(self.hidden(inputs) + pace))
        gate, value = self.gated(self.norm(hidden)).chunk(2, 1)
        return torch.cat([inputs, hidden + self.dropout(F.silu(gate) * value)], 1)
