"""Work on a block of users at a time, so that memory does not grow with their number."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

BLOCK_CELLS = 1 << 20
# Below this, reading a large catalogue's vectors takes longer than scoring with them.
MIN_BLOCK_USERS = 64
MAX_THREADS = 16


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Idle threads of torch and of BLAS wait by spinning, which on a busy machine costs more than they save."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with _blas().limit(limits=count):
            yield
    finally:
        torch.set_num_threads(before)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def in_blocks[Result](work: Callable[[np.ndarray], Result], users: int, items: int) -> list[Result]:
    """`work` on each block of `range(users)`, in order. The blocks are the same for any number of threads."""
    return in_threads(
        work, np.array_split(np.arange(users), math.ceil(users / max(MIN_BLOCK_USERS, BLOCK_CELLS // items)))
    )


def in_threads[Block, Result](work: Callable[[Block], Result], blocks: Iterable[Block]) -> list[Result]:
    """Each thread takes whole blocks.

    If NumPy and torch split each operation instead, their pools would take turns, and the idle one would spin on
    the cores that the other needs.
    """
    cores = min(torch.get_num_threads(), MAX_THREADS)
    if cores == 1:
        return [work(block) for block in blocks]
    with threads(1), ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        return list(pool.map(work, blocks))
