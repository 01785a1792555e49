"""A balanced sample of a grid that is too large to run whole."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

SHUFFLE_PASSES = 3


def sample_grid(axes: Sequence[Sequence[Any]], count: int, rng: np.random.Generator) -> Iterable[tuple[Any, ...]]:
    """`count` distinct points, in which the frequencies of each axis's values differ by at most 1.

    The whole grid comes in its natural order.
    """
    sizes = [len(axis) for axis in axes]
    if count >= math.prod(sizes):
        return itertools.product(*axes)
    points = [_get_diagonal_point(index, sizes) for index in range(count)]
    _shuffle_coordinates(points, rng)
    # Which values get the remainder, or are left out of a small sample, is random too.
    shuffled_axes = [[axis[index] for index in rng.permutation(len(axis)).tolist()] for axis in axes]
    return [tuple(axis[index] for axis, index in zip(shuffled_axes, point, strict=True)) for point in points]


def _get_diagonal_point(index: int, sizes: list[int]) -> tuple[int, ...]:
    """Enumerates the grid along its wrapped diagonals, so that every prefix of the order is balanced."""
    if not sizes:
        return ()
    size, remaining_count = sizes[0], math.prod(sizes[1:])
    diagonal = index // math.lcm(size, remaining_count)
    return (index + diagonal) % size, *_get_diagonal_point(index % remaining_count, sizes[1:])


def _shuffle_coordinates(points: list[tuple[int, ...]], rng: np.random.Generator) -> None:
    """Decorrelates the axes in place. Swapping a coordinate between two points keeps the balance."""
    occupied = set(points)
    for _, axis in itertools.product(range(SHUFFLE_PASSES), range(len(points[0]))):
        for first, second in enumerate(rng.integers(len(points), size=len(points)).tolist()):
            old = points[first], points[second]
            new = [(*own[:axis], other[axis], *own[axis + 1 :]) for own, other in (old, old[::-1])]
            if occupied.isdisjoint(new):
                occupied.difference_update(old)
                occupied.update(new)
                points[first], points[second] = new
