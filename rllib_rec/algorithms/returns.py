"""Targets from a rollout, whose columns are steps by users.

`terminated` marks a step after which nothing more is earned. `ended` also marks one that was cut off, whose
`next_` columns still show where the episode would have gone on.
"""

import numpy as np

Columns = dict[str, np.ndarray]


def n_step_transitions(rollout: Columns, names: list[str], n: int, gamma: float) -> Columns:
    """The columns `names`, with `reward` summed over up to `n` steps and the `discount` of the value after them."""
    steps, users = rollout["reward"].shape
    everyone, last = np.arange(users), np.arange(steps)[:, None].repeat(users, 1)
    reward, discount = rollout["reward"].copy(), np.full((steps, users), gamma, np.float32)
    for _ in range(n - 1):
        goes_on = ~rollout["ended"][last, everyone] & (last + 1 < steps)
        last += goes_on
        reward += goes_on * discount * rollout["reward"][last, everyone]
        discount[goes_on] *= gamma
    columns = {name: rollout[name][last, everyone] if name.startswith("next_") else rollout[name] for name in names}
    return flat(rollout, columns | {"reward": reward, "discount": discount * ~rollout["terminated"][last, everyone]})


def lambda_returns(rollout: Columns, next_values: np.ndarray, gamma: float, trace: float) -> np.ndarray:
    """`G = r + gamma * ((1 - trace) * V(s') + trace * G')`, with `V(s')` for `G'` where the rollout does not go on."""
    returns = rollout["reward"] + gamma * ~rollout["terminated"] * next_values
    for step in reversed(range(len(returns) - 1)):
        returns[step] += gamma * trace * ~rollout["ended"][step] * (returns[step + 1] - next_values[step])
    return returns


def flat(rollout: Columns, columns: Columns) -> Columns:
    """A row for each step that a user was there for."""
    if (live := rollout["live"]).all():
        return {name: column.reshape(live.size, *column.shape[2:]) for name, column in columns.items()}
    return {name: column[live] for name, column in columns.items()}
