"""The default encoder: sums of what the user liked and missed, their latest likes, and one hidden layer."""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rllib_rec.arrays import latest_first, rows_of, sums_of, to_tensor
from rllib_rec.config import Config
from rllib_rec.data.events import Events
from rllib_rec.data.factors import TOPICS
from rllib_rec.models.context import CONTEXT
from rllib_rec.models.encoders.base import Encoder, Session
from rllib_rec.models.layers import WideLinear

HEADS = 4
# A few likes cannot be memorised as a user, and full noise would drown them.
HALF_NOISE_LIKES = 10


class Sums(NamedTuple):
    likes: Tensor
    like_count: Tensor
    misses: Tensor
    latest: np.ndarray


class Taste(Encoder):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        model = config.model
        self.recent, self.noise = self.usual_recent(config) if model.recent is None else model.recent, model.input_noise
        # Each head weighs the latest likes by their place; they start from short memory to long.
        decay = torch.linspace(0.05, 0.95, HEADS if self.recent else 0)[:, None]
        self.recency = nn.Parameter(decay ** torch.arange(self.recent) * (1 - decay**2).sqrt())
        inputs = (2 + len(decay)) * model.dim + CONTEXT + TOPICS
        self.hidden, self.dropout = WideLinear(inputs, model.hidden), Dropout(model.dropout)
        self.width = inputs + model.hidden

    @staticmethod
    def usual_recent(config: Config) -> int:
        return 20 if config.split.by in ("last", "time") else 0

    def encode_history(self, history: Events, vectors: Tensor) -> Any:
        likes, misses = history.likes(), history.misses()
        like_count, miss_count = (to_tensor(rows.lengths[:, None].astype("f"), vectors) for rows in (likes, misses))
        missed = sums_of(vectors, misses) * (miss_count + 1).rsqrt()
        return Sums(sums_of(vectors, likes), like_count, missed, likes.latest(self.recent, len(vectors) - 1))

    def forward(self, history: Any, session: Session, vectors: Tensor) -> Tensor:
        latest = rows_of(vectors, latest_first(session.shown, session.liked, history.latest))
        inputs = self.inputs(history, session, vectors, self.recency @ latest)
        return torch.cat([inputs, self.dropout(F.gelu(self.hidden(inputs)))], 1)

    def inputs(self, sums: Sums, session: Session, vectors: Tensor, heads: Tensor) -> Tensor:
        likes, count = sums.likes, sums.like_count
        if session.liked.any():
            likes = likes + sums_of(vectors, session.likes())
            count = count + to_tensor(session.liked.sum(1, keepdims=True), count)
        parts = likes * (count + 1).rsqrt(), sums.misses, 3 * heads.flatten(1), session.context, session.taste
        inputs = torch.cat(parts, 1)
        if self.training and self.noise:
            # Uniform noise is a quarter of the cost of Gaussian noise, and does as well.
            noise = torch.empty_like(inputs).uniform_(-self.noise * 3**0.5, self.noise * 3**0.5)
            inputs = inputs.addcmul(noise, count / (count + HALF_NOISE_LIKES))
        return inputs


class Dropout(nn.Dropout):
    """The same by uniform draws, which take a third of the time of torch's Bernoulli draws on a processor."""

    def forward(self, values: Tensor) -> Tensor:
        return values * torch.rand_like(values).ge_(self.p).div_(1 - self.p) if self.training and self.p else values
