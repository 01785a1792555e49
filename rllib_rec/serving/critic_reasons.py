"""Why the critic values one item above another (Lin, Lam and Fern 2021)."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rllib_rec.algorithms.agent import Agent
from rllib_rec.arrays import to_numpy
from rllib_rec.data.events import Events
from rllib_rec.data.feedback import Feedback

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)


def critic_reasons(
    agent: Agent, history: Events, feedback: Feedback, pair: list[int], reward_name: str
) -> tuple[pd.DataFrame, float]:
    """A row for each step feature, and the gap in value that their contributions add up to."""
    sums, value = agent.predicted_sums(history, feedback, pair)
    # In double precision, as the gap between two good items is a small difference of large values.
    first, second = sums.double()
    gap = float(value(first) - value(second))
    contribution = integrated_gradients(value, first, second)
    columns = {
        "feature": [reward_name if name == "reward" else name for name in agent.features],
        "difference": to_numpy(first - second),
        "contribution": contribution,
        "minimal": minimal_set(contribution) & (gap > 0),
    }
    return pd.DataFrame(columns).sort_values("contribution", ascending=False, ignore_index=True), gap


def integrated_gradients(value: Callable[[Tensor], Tensor], first: Tensor, second: Tensor) -> np.ndarray:
    """Each feature's difference times the mean gradient of `value` on the line from `second` to `first`."""
    with torch.enable_grad():
        line = (second + first.new_tensor((_NODES[:, None] + 1) / 2) * (first - second)).requires_grad_()
        (gradients,) = torch.autograd.grad(value(line).sum(), line)
    return to_numpy(first - second) * (_WEIGHTS / 2 @ to_numpy(gradients))


def minimal_set(contributions: np.ndarray) -> np.ndarray:
    """Marks the fewest positive contributions that outweigh all the negative ones; none if there are none."""
    order = np.argsort(-contributions, kind="stable")
    enough = np.cumsum(contributions[order].clip(min=0)) > -contributions.clip(max=0).sum()
    marked = np.zeros(len(contributions), bool)
    marked[order[: enough.argmax() + 1]] = enough.any()
    return marked
