"""A score for sharing features with the user's latest likes, such as a rare brand, which short vectors would blur."""

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor, nn

from rllib_rec.arrays import rows_of, sparse_product, to_tensor

LATEST, FADES = 20, np.array([0.5, 0.9], np.float32)


class FeatureMatch(nn.Module):
    """`gate(item) * sum over features f of item[f] * weight[f] * tanh(fading sum of the likes' f)`, for each fade."""

    rarity: Tensor

    def __init__(self, features: int, item_inputs: int) -> None:
        super().__init__()
        self.by_feature = nn.Parameter(torch.zeros(features, len(FADES)))
        self.count_weights, self.count_gate = nn.Linear(1, len(FADES)), nn.Linear(item_inputs, 1)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        self.register_buffer("rarity", torch.zeros(features, 1))

    def count(self, features: csr_matrix) -> None:
        self.rarity[:, 0] = torch.from_numpy(np.log((features.shape[0] + 1) / (features.getnnz(0) + 1)))

    def forward(self, latest: np.ndarray, features: csr_matrix, candidates: csr_matrix, gates: Tensor) -> Tensor:
        """Users by candidates. `latest` has rows of `features`. Each candidate has a row of features and a gate."""
        liked = features[latest.ravel()]
        used, column = np.unique(liked.indices, return_inverse=True)
        user, place = np.divmod(np.arange(latest.size).repeat(np.diff(liked.indptr)), latest.shape[1])
        cells, size = column * len(latest) + user, len(used) * len(latest)
        sums = np.stack([np.bincount(cells, liked.data * fade**place, size) for fade in FADES], dtype=np.float32)
        profiles = to_tensor(sums, gates).tanh().view(len(FADES), len(used), len(latest))
        weights = rows_of(self.count_weights(self.rarity) + 10 * self.by_feature, used)
        wanted = (weights.T[:, :, None] * profiles).sum(0)
        return (sparse_product(candidates[:, used], wanted) * gates).T
