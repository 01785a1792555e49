"""Hu, Koren and Volinsky (2008), fitted by the implicit library."""

import numpy as np
import torch
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import threadpool_limits

from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events
from rllib_rec.data.factors import normalised, thinned
from rllib_rec.evaluation.baselines import base

START_DISLIKES = 0.25


class Ials(base.FromHistory):
    """Each user is solved from their rows, with confidence `1 + alpha * strength` in each."""

    tuned_last = ("iterations",)

    def __init__(
        self,
        dataset: Dataset,
        regularization: float,
        alpha: float,
        factors: int,
        dislikes: float = 0,
        recency: float = 1,
        iterations: int = 2,
    ) -> None:
        super().__init__(dataset)
        self.alpha, self.dislikes, self.recency = alpha, dislikes, recency
        self.model = _fitted(dataset, regularization, alpha, factors, dislikes, iterations)

    @classmethod
    def grid(cls, dataset: Dataset) -> base.Grid:
        scale = np.count_nonzero(dataset.train.liked) ** 0.5
        return {
            "recency": base.RECENCIES,
            "regularization": base.geometric(scale / 10, 1.7),
            "alpha": base.geometric(5, 1.7),
            "factors": [4, 8, 16, 32, 64, 128, 256],
            **base.dislike_grid(dataset),
            "iterations": [1, 2, 4, 8, 16],
        }

    @classmethod
    def starts(cls, grid: base.Grid) -> list[base.Settings]:
        return [start | {"iterations": 1} for start in super().starts(grid)]

    def predict(self, rows: Events) -> np.ndarray:
        strengths = base.interactions(rows, self.dataset.items, self.dislikes, self.recency)
        users = self.model.recalculate_user(np.arange(len(rows)), _confidences(strengths, self.alpha))
        return users @ self.model.item_factors.T


@base.keep_last
def _fitted(
    dataset: Dataset, regularization: float, alpha: float, factors: int, dislikes: float, iterations: int
) -> AlternatingLeastSquares:
    strengths, start = _strengths(dataset, dislikes), _start(dataset, factors)
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(
            factors, regularization, iterations=iterations, num_threads=torch.get_num_threads()
        )
        model.item_factors, model.user_factors = start.copy(), np.zeros((strengths.shape[0], factors), np.float32)
        model.fit(_confidences(strengths, alpha), show_progress=False)
    model.num_threads = 1  # From here on, each block of users has a thread of its own.
    return model


def _strengths(dataset: Dataset, dislikes: float) -> csr_matrix:
    likes, misses = base.likes_and_misses(dataset)
    return thinned(likes + dislikes * misses if dislikes else likes)


@base.keep_last
def _start(dataset: Dataset, factors: int) -> np.ndarray:
    """Singular vectors of the rows. From them two iterations do what takes fifteen from random vectors."""
    rows = _strengths(dataset, START_DISLIKES)
    _, values, vectors = randomized_svd(normalised(rows)[0], factors, n_iter=3, random_state=0)
    start = np.zeros((dataset.items, factors), np.float32)
    start[:, : len(values)] = vectors.T * values * ((rows.nnz / factors) ** 0.25 / values.mean())
    return start


def _confidences(strengths: csr_matrix, alpha: float) -> csr_matrix:
    return csr_matrix((1 + alpha * strengths.data, strengths.indices, strengths.indptr), strengths.shape)
