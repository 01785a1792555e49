"""The stored forms of arrays: safetensors with a JSON outline. Nothing is pickled."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from rllib_rec.runs.folder import Folder


def write_tree(folder: Folder, name: str, tree: Any) -> None:
    """Nested dicts and lists of arrays and numbers. The tensor `tree` is their JSON outline."""
    arrays: dict[str, np.ndarray] = {}

    def placeholder(array: np.ndarray) -> dict[str, str]:
        key = str(len(arrays))
        arrays[key] = array
        return {"array": key}

    outline = np.frombuffer(json.dumps(tree, default=placeholder).encode(), np.uint8)
    write_arrays(folder, name, arrays | {"tree": outline})


def read_tree(folder: Folder, name: str) -> Any:
    arrays = read_arrays(folder, name)
    return json.loads(
        arrays["tree"].tobytes(), object_hook=lambda node: arrays[node["array"]] if "array" in node else node
    )


def write_arrays(folder: Folder, name: str, arrays: Mapping[str, np.ndarray]) -> None:
    # safetensors stores an array's memory as it lies, whatever its strides.
    folder.write(name, safetensors.numpy.save({key: np.asarray(array, order="C") for key, array in arrays.items()}))


def read_arrays(folder: Folder, name: str) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load(folder.read(name))
    except safetensors.SafetensorError as error:
        raise folder.damaged(name, error) from None
