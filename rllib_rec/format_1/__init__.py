"""What it takes to serve and resume the models of format 1. Nothing else knows of them."""

from typing import Any

import numpy as np

from rllib_rec.algorithms.agent import Agent
from rllib_rec.config import Config
from rllib_rec.format_1.taste import TasteAgent

Arrays = dict[str, np.ndarray]

CLASSIC = {f"actor.{name}": f"space.{name}" for name in ("users", "items", "recency")} | {
    f"actor.{layer}.{part}": f"actor.network.{depth}.{part}"
    for depth, layer in enumerate(("hidden", "output"))
    for part in ("weight", "bias")
}


def agent_from(config: Config, arrays: Arrays) -> Any:
    """The agent in a model file of any format."""
    if "sizes" not in arrays:
        return Agent.from_arrays(config, arrays)
    if "actor.users" not in arrays:
        return TasteAgent(config, arrays)
    agent = Agent(config, {"users": len(arrays["actor.users"]), "items": len(arrays["actor.items"])})
    return Agent.from_arrays(config, agent.arrays() | {new: arrays[old] for old, new in CLASSIC.items()})


def migrated(snapshot: dict[str, Any], fresh: dict[str, Any]) -> dict[str, Any]:
    """A training state of format 1, laid over a `fresh` one. Optimizers, replay and episodes start anew.

    The classic model keeps all its weights. The default one keeps its item vectors: its other parts are gone.
    """
    weights = snapshot["learner"]["weights"]
    for trainer in fresh["trainers"]:
        trainer["updates"] = snapshot["updates"]
        if "online.actor.users" in weights:
            _lay_classic(weights, trainer)
        else:
            for ranker in (trainer["ranking"][name] for name in ("best", "online", "average")):
                ranker["item_vectors.own"][:, :-1] = weights["target.actor.vectors"]
    return fresh | {"steps": snapshot["replay"]["added"]}


def _lay_classic(weights: Arrays, trainer: dict[str, Any]) -> None:
    method = trainer["method"]
    trainer["agent"] |= {new: weights[f"online.{old}"] for old, new in CLASSIC.items()}
    critics = [f"critics.{name.replace('.', '.layers.', 1)}" for name in method["critics"]]
    for name, copy in [("critics", "online"), ("target_critics", "target")]:
        method[name] = {new: weights[f"{copy}.{old}"] for new, old in zip(method[name], critics, strict=True)}
    method["target_weights"] = {str(at): weights[f"target.{old}"] for at, old in enumerate([*CLASSIC, *critics])}
