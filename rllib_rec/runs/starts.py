"""The first weights of a run that goes on from an earlier model."""

from typing import Any

from rllib_rec.runs.files import read_tree
from rllib_rec.runs.folder import Folder

START_FILE = "start.safetensors"


def start_of(folder: Folder) -> dict[str, Any] | None:
    """`agent`, its algorithm's `networks`, and the `iterations` that its settings need from scratch."""
    return read_tree(folder, START_FILE) if START_FILE in folder.names() else None
