"""How likely a user is to click an item, whatever came before it."""

import numpy as np
from scipy.special import expit

from rllib_rec.data.events import Events
from rllib_rec.env.learned.items import FOLDS, PRIOR_ROWS, ItemEffects

CATEGORIES = 16
# Prior standard deviations, in logits: of a user's readiness to click, and of each topic's and category's pull.
READINESS, TOPIC_PULL, CATEGORY_PULL = 1.0, 1.0, 0.5
NEWTON_STEPS, BLOCK_ROWS = 4, 1 << 15


class Taste:
    """A Bayesian logistic regression for each user, of their clicks on the items' topics and categories."""

    def __init__(self, rows: Events, unit_categories: np.ndarray, effects: ItemEffects) -> None:
        self.effects = effects
        # The topics of an item that few like say little more than who those few are.
        topics = TOPIC_PULL * effects.topics * (effects.fans / (effects.fans + PRIOR_ROWS))[..., None]
        own = np.column_stack([np.full(topics.shape[1], READINESS), CATEGORY_PULL * unit_categories[:, :CATEGORIES]])
        self.vectors = np.concatenate([np.tile(own, (FOLDS, 1, 1)), topics], 2, dtype=np.float32)
        self.users = np.zeros((len(rows), self.vectors.shape[2]), np.float32)
        self.left_out = np.zeros(len(rows.item), np.float32)
        """Each row's logit from its user's other rows, earlier and later. So the session so far tells nothing more
        about taste, and what it does tell is about change."""
        sizes = np.ceil(np.log2(rows.lengths.clip(0.5))).astype(int)
        for size in np.unique(sizes[sizes >= 0]):
            alike = np.flatnonzero(sizes == size)
            for users in np.array_split(alike, min(len(alike) * max(2**size, 32) // BLOCK_ROWS + 1, len(alike))):
                self._fit(rows, users)

    def logits(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        cells = user % FOLDS, item
        return self.effects.logit[cells] + np.einsum("ud,ud->u", self.users[user], self.vectors[cells])

    def _fit(self, rows: Events, users: np.ndarray) -> None:
        lengths = rows.offsets[users + 1] - rows.offsets[users]
        real = np.arange(lengths.max()) < lengths[:, None]
        at = (rows.offsets[users, None] + np.arange(lengths.max())) * real
        cells = users[:, None] % FOLDS, rows.item[at]
        x, logits, clicked = self.vectors[cells] * real[..., None], self.effects.logit[cells], rows.liked[at]
        weights, prior = np.zeros((len(users), x.shape[2], 1), np.float32), np.eye(x.shape[2], dtype=np.float32)
        for _ in range(NEWTON_STEPS):
            p = expit(logits)
            covariance = np.linalg.inv(prior + x.mT @ (x * (p * (1 - p))[..., None]))
            step = covariance @ (x.mT @ (clicked - p)[..., None] - weights)
            # A full step overshoots where a user clicks far more than the items' rates would have it.
            step /= (np.abs(x @ step).max(1, keepdims=True) / 3).clip(1)
            weights, logits = weights + step, logits + (x @ step)[..., 0]
        p, leverage = expit(logits), ((x @ covariance) * x).sum(2)
        # One Newton step away from each row stands in for a fit without it.
        left_out = logits - leverage * (clicked - p) / (1 - leverage * p * (1 - p)).clip(0.05)
        self.users[users], self.left_out[at[real]] = weights[..., 0], left_out[real]
