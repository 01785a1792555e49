"""What RLlib's own checkpoints of format 1 hold."""

import json
from typing import Any

import numpy as np

from rllib_rec.config import Config
from rllib_rec.runs.formats import stored_config


class Histories:
    """Part of the pickled dataset, which is prepared again from the log."""


def env_config_from(pickled: Config) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        return {name: plain(each) for name, each in vars(value).items()} if hasattr(value, "__dict__") else value

    return stored_config({"format_version": 1, "config": plain(pickled) | {"search": {}}}).model_dump()


def served_arrays(snapshot: dict[str, Any], config: Config) -> dict[str, np.ndarray]:
    """As the model file of that moment would be."""
    weights, copy = snapshot["learner"]["weights"], f"{config.model.serve}."
    arrays = {name.removeprefix(copy): array for name, array in weights.items() if name.startswith(copy)}
    return arrays | {"sizes": np.frombuffer(json.dumps([0, len(arrays["traits"]), []]).encode(), np.uint8)}
