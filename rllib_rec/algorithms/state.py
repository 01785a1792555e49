"""Checkpoint whatever an object holds that learns: its modules, optimizers and replay."""

from typing import Any

import torch
from torch import nn

from rllib_rec.algorithms.agent import Agent, arrays_of, load_arrays
from rllib_rec.algorithms.replay import Replay
from rllib_rec.arrays import to_numpy


def state_of(owner: object) -> dict[str, Any]:
    """An agent is left out: its weights are saved once, by the trainer."""
    state: dict[str, Any] = {}
    for name, part in vars(owner).items():
        if isinstance(part, torch.optim.Optimizer):
            moments = part.state_dict()["state"].items()
            state[name] = {str(at): {key: to_numpy(each).copy() for key, each in own.items()} for at, own in moments}
        elif isinstance(part, Replay):
            state[name] = part.state()
        elif isinstance(part, nn.Module) and not isinstance(part, Agent):
            state[name] = arrays_of(part)
    return state


def restore(owner: object, state: dict[str, Any]) -> None:
    """Learning rates stay the owner's, so that PBT can change them."""
    for name, saved in state.items():
        part = getattr(owner, name)
        if isinstance(part, torch.optim.Optimizer):
            moments = {int(at): {key: torch.tensor(each) for key, each in own.items()} for at, own in saved.items()}
            shapes = [parameter.shape for group in part.param_groups for parameter in group["params"]]
            # The moments of a parameter that a migration has resized start again.
            moments = {
                at: own for at, own in moments.items() if "exp_avg" not in own or own["exp_avg"].shape == shapes[at]
            }
            part.load_state_dict(part.state_dict() | {"state": moments})
        elif isinstance(part, Replay):
            part.restore(saved)
        else:
            load_arrays(part, saved)
