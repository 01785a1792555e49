"""What kind of item each is, and how far from the mainstream."""

import warnings
from collections import Counter

import numpy as np
from threadpoolctl import threadpool_limits

from rllib_rec.data.dataset import Dataset, genres_of

CLUSTERS = 20
# The table is dense. Past this many, the rarest genres are left out.
MAX_CATEGORIES = 1000


def categories(dataset: Dataset) -> np.ndarray:
    """0/1, items by categories, commonest first: the genres or, without any, clusters of the items' factors."""
    listed = genres_of(dataset.catalogue)
    counts = Counter(genre for genres in listed for genre in genres)
    if not counts:
        return np.eye(CLUSTERS, dtype=np.float32)[_clusters(dataset.topics)]
    columns = {name: column for column, (name, _) in enumerate(counts.most_common(MAX_CATEGORIES))}
    flags = np.zeros((dataset.items, len(columns)), np.float32)
    for item, genres in enumerate(listed):
        flags[item, [columns[genre] for genre in genres if genre in columns]] = 1
    return flags


def _clusters(factors: np.ndarray) -> np.ndarray:
    from sklearn.cluster import KMeans

    # One thread, so that every process of a run finds the same clusters.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        return KMeans(min(CLUSTERS, len(factors)), random_state=0).fit_predict(factors)


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """A row of zeros stays one."""
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)


def novelty(like_rate: np.ndarray) -> np.ndarray:
    """The share of all training likes that went to more popular items: 0 for the top hit, 1 in the tail."""
    descending = np.sort(like_rate)[::-1]
    ahead = np.concatenate([[0], np.cumsum(descending)]) / descending.sum()
    return ahead[np.searchsorted(-descending, -like_rate)].astype(np.float32)
