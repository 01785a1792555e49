"""Array steps that the layers share, each in the form that is quickest on a processor."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from torch import Tensor

from rllib_rec.data.events import Events


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Within it torch draws from `seed`; after it, the caller's own draws go on as if it had not been."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
        torch.manual_seed(seed)
        yield


@contextmanager
def without_denormals() -> Iterator[None]:
    """Adam's moments for rarely seen rows decay into denormal numbers, which are very slow."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True)


def to_tensor(array: np.ndarray, like: Tensor) -> Tensor:
    """On the device of `like`."""
    tensor = torch.from_numpy(array)
    return tensor if like.is_cpu else tensor.to(like.device)


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`. On AMD processors NumPy's BLAS is twice as fast as torch's."""
    return torch.from_numpy(to_numpy(left) @ to_numpy(right)) if _can_use_numpy(left, right) else left @ right


def log_(values: Tensor) -> Tensor:
    """In place. On AMD processors NumPy's is three times as fast as torch's."""
    return torch.from_numpy(np.log(array := to_numpy(values), out=array)) if _can_use_numpy(values) else values.log_()


def _can_use_numpy(*tensors: Tensor) -> bool:
    """Whether `tensors` are on the CPU and no gradient has to flow through them."""
    return tensors[0].is_cpu and not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors))


def rows_of(table: Tensor, ids: np.ndarray | Tensor) -> Tensor:
    """`table[ids]`, with a much cheaper backward pass."""
    flat = ids.flatten() if isinstance(ids, Tensor) else to_tensor(ids.astype(np.int64, order="C").ravel(), table)
    rows = table.index_select(0, flat)
    return rows if ids.ndim == 1 else rows.view(*ids.shape, *table.shape[1:])


def sums_of(table: Tensor, rows: Events) -> Tensor:
    """For each user, the sum of their items' rows of `table`."""
    if not len(rows.item):
        return table.new_zeros(len(rows), table.shape[1])
    return _multiply_sparse(table, np.ones(len(rows.item), np.float32), rows.item.astype(np.int64), rows.offsets)


def sparse_product(matrix: scipy.sparse.csr_matrix, table: Tensor) -> Tensor:
    """`matrix @ table`, for a float32 `matrix`."""
    return _multiply_sparse(table, matrix.data, matrix.indices, matrix.indptr)


def _multiply_sparse(table: Tensor, *csr_arrays: np.ndarray) -> Tensor:
    return (_SparseProduct.apply if table.is_cpu else _sum_embedding_bags)(table, *csr_arrays)


def _sum_embedding_bags(table: Tensor, *csr_arrays: np.ndarray) -> Tensor:
    values, columns, offsets = (to_tensor(array, table) for array in csr_arrays)
    return F.embedding_bag(columns, table, offsets[:-1], mode="sum", per_sample_weights=values)


class _SparseProduct(torch.autograd.Function):
    """`embedding_bag`, whose own backward pass sorts the ids and takes five times as long on a processor."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, *parts: np.ndarray) -> Tensor:
        ctx.parts, ctx.columns = parts, len(table)
        return _sum_embedding_bags(table.detach(), *parts)

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        transposed = scipy.sparse.csc_matrix(ctx.parts, (ctx.columns, len(outer[0])))
        return torch.from_numpy(transposed @ to_numpy(outer[0])), None, None, None


def latest_first(shown: np.ndarray, liked: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """The liked items of `shown` and then the items of `earlier`, as many in all as `earlier` has."""
    if not (earlier.size and liked.any()):
        return earlier
    kept = np.concatenate([liked, np.ones(earlier.shape, bool)], 1)
    lengths = earlier.shape[1] + np.count_nonzero(liked, 1)
    starts = lengths.cumsum() - lengths
    return np.concatenate([shown, earlier], 1)[kept].take(starts[:, None] + np.arange(earlier.shape[1]))


def fill_cells(matrix: Tensor, rows: Events, value: float, at: np.ndarray | None = None) -> None:
    """Set each user's items to `value`, in their row of `matrix` or in the row that `at` gives."""
    matrix.view(-1).index_fill_(0, to_tensor(rows.cells(matrix.shape[1], at), matrix), value)


def top_k(scores: Tensor, k: int) -> Tensor:
    """The columns of each row's `k` highest scores, best first."""
    rows, columns = scores.shape
    k = min(k, columns)
    groups = 16 * math.ceil(math.sqrt(columns * k) / 16)
    if k == 1 or columns < 4 * groups:
        return _largest(scores, k)
    # The k best scores lie in the k groups with the best maxima, and a maximum is far cheaper than a sort.
    whole = columns - columns % groups
    best_groups = _largest(scores[:, :whole].unflatten(1, (-1, groups)).amax(1), k)
    members = best_groups[:, :, None] + torch.arange(0, whole, groups, device=scores.device)
    ungrouped = torch.arange(whole, columns, device=scores.device).expand(rows, -1)
    candidates = torch.cat([members.flatten(1), ungrouped], 1)
    return candidates.gather(1, _largest(scores.gather(1, candidates), k))


def _largest(scores: Tensor, k: int) -> Tensor:
    if not scores.is_cpu or k > 32:
        return scores.topk(k).indices
    # NumPy's argmax is vectorised and torch's is not: k rounds of it beat one topk.
    remaining = scores.numpy(force=True)
    if k == 1:
        return torch.from_numpy(remaining.argmax(1)[:, None])
    remaining = np.maximum(remaining, np.finfo(remaining.dtype).min)
    rows = np.arange(len(remaining))
    best = np.empty((len(remaining), k), np.int64)
    for place in range(k):
        best[:, place] = column = remaining.argmax(1)
        remaining[rows, column] = -np.inf
    return torch.from_numpy(best)
