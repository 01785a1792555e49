"""Factorisations of the training likes."""

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator, svds

TOPICS = 32
# Item factors hardly move beyond this many users, and the cost keeps growing.
MAX_USERS = 100_000


def principal_components(likes: scipy.sparse.csr_matrix) -> np.ndarray:
    """Each item's row of the top principal components, scaled so that `F @ F.T` is the covariance of likes."""
    likes = thinned(likes)
    mean = np.asarray(likes.mean(axis=0), np.float32)
    ones = np.ones((likes.shape[0], 1), np.float32)
    centred = aslinearoperator(likes) - aslinearoperator(ones) @ aslinearoperator(mean)
    components = _right_factors(centred, TOPICS) / np.float32(np.sqrt(likes.shape[0]))
    # Rounding error would otherwise give an item that nobody liked a direction.
    return components * (mean.T > 0)


def starting_vectors(likes: scipy.sparse.csr_matrix, dim: int) -> np.ndarray:
    """Item vectors of unit spread that say who likes an item rather than how many do."""
    matrix, per_item = normalised(thinned(likes))
    # The first factor of a normalised matrix is popularity alone.
    vectors = _right_factors(aslinearoperator(matrix), dim + 1)[:, 1:] * per_item[:, None]
    return (vectors / max(vectors.std(), 1e-9)).astype(np.float32)


def normalised(likes: scipy.sparse.csr_matrix) -> tuple[scipy.sparse.csr_matrix, np.ndarray]:
    """Divided by the roots of each user's and each item's total; and the items' share of that."""
    per_user = (np.asarray(likes.sum(axis=1)).ravel() + 1) ** -0.5
    per_item = (np.asarray(likes.sum(axis=0)).ravel() + 10) ** -0.5
    return scipy.sparse.diags(per_user) @ likes @ scipy.sparse.diags(per_item), per_item


def thinned(likes: scipy.sparse.csr_matrix) -> scipy.sparse.csr_matrix:
    """Users who have a like; held-out users have none here and must not dilute the means."""
    return likes[evenly_chosen(np.diff(likes.indptr))]


def evenly_chosen(lengths: np.ndarray) -> np.ndarray:
    """At most MAX_USERS of the users who have rows."""
    active = np.flatnonzero(lengths)
    return active[:: -(-len(active) // MAX_USERS)]


def _right_factors(matrix: LinearOperator, count: int) -> np.ndarray:
    """Right singular vectors times their values, largest first, padded with zeros to `count` columns."""
    if min(matrix.shape) <= 2 * count:
        tall = matrix.shape[0] >= matrix.shape[1]
        identity = np.eye(min(matrix.shape), dtype=np.float32)
        _, values, right = np.linalg.svd(matrix @ identity if tall else (matrix.T @ identity).T, False)
    else:
        _, values, right = svds(matrix, count, tol=1e-3, rng=0)
    order = np.argsort(-values)[:count]
    factors = np.zeros((matrix.shape[1], count), np.float32)
    factors[:, : len(order)] = right[order].T * values[order]
    return factors
