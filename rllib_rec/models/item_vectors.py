"""An item's vector is its own, plus its features', plus its popularity's. So an item without rows has one too."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn

from rllib_rec.arrays import rows_of, sparse_product, to_numpy, to_tensor
from rllib_rec.config.ranker import Model
from rllib_rec.data.popularity import KINDS, LIKES, MISSES

COUNTS_WIDTH = 16


class ItemVectors(nn.Module):
    """Tables have a last row for padding, and vectors a last number that is the item's bias."""

    counts: Tensor
    """As `Timeline.counts` gives them, at the end of the training rows."""
    feature_offsets: Tensor
    feature_numbers: Tensor
    feature_values: Tensor

    def __init__(self, shape: dict[str, Any], settings: Model) -> None:
        super().__init__()
        rows, width, counts = shape["items"] + 1, settings.dim + 1, KINDS * (1 + len(shape["half_lives"]))
        self.timed, self.shrinkage = shape["timed"], settings.shrinkage
        self.own = nn.Parameter(torch.zeros(rows, width))
        self.of_features = nn.Parameter(torch.zeros(shape["features"], width))
        self.of_counts = nn.Parameter(torch.zeros(COUNTS_WIDTH, width))
        self.count_layer = nn.Sequential(nn.Linear(counts, COUNTS_WIDTH), nn.GELU())
        # The logarithms of weights. Each mixture starts as the likes at one half-life.
        self.count_mixtures = nn.Parameter(3 * torch.eye(counts)[:, LIKES::KINDS] - 3)
        self.register_buffer("counts", torch.zeros(rows, counts))
        self.register_buffer("feature_offsets", torch.zeros(rows + 1, dtype=torch.long))
        self.register_buffer("feature_numbers", torch.zeros(shape["feature_entries"], dtype=torch.int32))
        self.register_buffer("feature_values", torch.zeros(shape["feature_entries"]))

    @staticmethod
    def shape_of(features: scipy.sparse.csr_matrix) -> dict[str, int]:
        return {"items": features.shape[0], "features": features.shape[1], "feature_entries": features.nnz}

    def features(self) -> scipy.sparse.csr_matrix:
        parts = (self.feature_values, self.feature_numbers, self.feature_offsets)
        return scipy.sparse.csr_matrix(tuple(map(to_numpy, parts)), (len(self.own), len(self.of_features)))

    def set_features(self, features: scipy.sparse.csr_matrix) -> None:
        self.feature_offsets[:] = torch.tensor(np.append(features.indptr, [features.nnz]))
        self.feature_numbers[:] = torch.tensor(features.indices)
        self.feature_values[:] = torch.tensor(features.data)

    def forward(self, items: np.ndarray, counts: Tensor, features: scipy.sparse.csr_matrix) -> Tensor:
        rows = counts[:, [MISSES, LIKES]].sum(1, keepdim=True)
        vectors = rows_of(self.own, items) * (rows / (rows + self.shrinkage))
        if self.timed:
            # A bias of its own would learn how the item did after each cut.
            vectors[:, -1] = 0
        if features.nnz:
            vectors = vectors + sparse_product(features, self.of_features)
        is_item = to_tensor(items[:, None] < len(self.own) - 1, counts)
        return vectors.addmm(self.count_layer(counts.log1p() / 2 - 1) * is_item, self.of_counts, alpha=0.3)

    def popularity(self, counts: Tensor) -> Tensor:
        """The logarithms of learned mixtures of the counts, and of the counts themselves."""
        return torch.cat([counts @ (2 * self.count_mixtures).exp(), counts], 1).log1p()

    def popularity_prior(self) -> Tensor:
        """Weights for `popularity` that average the mixtures."""
        counts, mixtures = self.count_mixtures.shape
        return torch.cat([torch.full((mixtures,), 1 / mixtures), torch.zeros(counts)])
