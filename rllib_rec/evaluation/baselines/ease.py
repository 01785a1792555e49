"""Steck (2019): a ridge regression of each item on all the others."""

from collections.abc import Callable

import numpy as np
import scipy.linalg
import torch
from scipy.sparse import csr_matrix

from rllib_rec.blocks import in_blocks
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.events import Events
from rllib_rec.evaluation.baselines import base

# The side of the matrix to invert. Memory grows with its square, and time with its cube.
QUICK_SIDE, LARGEST_SIDE = 4000, 15_000

Regression = Callable[[csr_matrix], np.ndarray]


class Ease(base.FromHistory):
    """`x B`, with `B = I - P / diag(P)` and `P = inv(X'X + regularization I)`.

    With many items and fewer users the same is found by inverting `XX'`. With too many of both, only the most
    liked items take part.
    """

    def __init__(self, dataset: Dataset, regularization: float, dislikes: float = 0, recency: float = 1) -> None:
        super().__init__(dataset)
        self.dislikes, self.recency = dislikes, recency
        self.regression = _fitted(dataset, regularization, dislikes)

    @classmethod
    def grid(cls, dataset: Dataset) -> base.Grid:
        scale = np.count_nonzero(dataset.train.liked) ** 0.5
        return {"recency": base.RECENCIES, "regularization": base.geometric(scale, 2)} | base.dislike_grid(dataset)

    def predict(self, rows: Events) -> np.ndarray:
        return self.regression(base.interactions(rows, self.dataset.items, self.dislikes, self.recency))


@base.keep_last
def _fitted(dataset: Dataset, regularization: float, dislikes: float) -> Regression:
    items, (both_liked, one_liked, neither) = _gram_terms(dataset)
    gram = torch.add(both_liked, one_liked, alpha=dislikes).add_(neither, alpha=dislikes**2).numpy()
    gram[np.diag_indices_from(gram)] += regularization
    # Both are symmetric, and the transposes let LAPACK work in place.
    inverse = scipy.linalg.inv(gram.T, overwrite_a=True, check_finite=False, assume_a="pos").T
    if items is not None:
        return _among(items, inverse)
    likes, misses = _of_active_users(dataset)
    return _through_users(likes + dislikes * misses, inverse)


@base.keep_last
def _gram_terms(dataset: Dataset) -> tuple[np.ndarray | None, list[torch.Tensor]]:
    """The items that take part and their `X'X`, or None and `XX'`, as the terms of a polynomial in `dislikes`."""
    likes, misses = _of_active_users(dataset)
    items, logged = None, np.flatnonzero(likes.getnnz(0) + misses.getnnz(0))
    if len(logged) <= QUICK_SIDE or likes.shape[0] >= min(len(logged), LARGEST_SIDE):
        items = np.sort(logged[np.argsort(-dataset.like_rate[logged], kind="stable")[:LARGEST_SIDE]])
        likes, misses = likes.T.tocsr()[items], misses.T.tocsr()[items]
    if not misses.nnz:
        return items, [_row_products(likes, likes), torch.zeros(()), torch.zeros(())]
    mixed = _row_products(misses, likes)
    mixed += mixed.T.contiguous()
    return items, [_row_products(likes, likes), mixed, _row_products(misses, misses)]


def _of_active_users(dataset: Dataset) -> tuple[csr_matrix, csr_matrix]:
    (likes, misses), active = base.likes_and_misses(dataset), dataset.train.lengths > 0
    return likes[active], misses[active]


def _row_products(left: csr_matrix, right: csr_matrix) -> torch.Tensor:
    side, transposed = left.shape[0], right.T.tocsr()
    products = np.empty((side, side), np.float32)
    in_blocks(lambda block: (left[block] @ transposed).toarray(out=products[block[0] : block[-1] + 1]), side, side)
    return torch.from_numpy(products)


def _among(items: np.ndarray, inverse: np.ndarray) -> Regression:
    inverse /= -inverse.diagonal().copy()
    np.fill_diagonal(inverse, 0)

    def regression(users: csr_matrix) -> np.ndarray:
        scores = np.zeros(users.shape, np.float32)
        scores[:, items] = base.times(users[:, items], inverse)
        return scores

    return regression


def _through_users(matrix: csr_matrix, inverse: np.ndarray) -> Regression:
    """With `H = X' inv(XX' + regularization I) X`, `B` is `H / (1 - diag(H))` off its diagonal."""
    by_item = matrix.T.tocsr()

    def diagonal(block: np.ndarray) -> np.ndarray:
        return np.asarray(by_item[block].multiply(base.times(by_item[block], inverse)).sum(1)).ravel()

    leverage = np.concatenate(in_blocks(diagonal, *by_item.shape))

    def regression(users: csr_matrix) -> np.ndarray:
        scores = base.times(by_item, inverse @ (users @ by_item).toarray().T).T.copy()
        own = users.tocoo()
        scores[own.row, own.col] -= own.data * leverage[own.col]
        return np.divide(scores, 1 - leverage, out=scores)

    return regression
