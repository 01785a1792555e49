"""Keep what is slow to compute: the baselines' settings and metrics, with no ids or rows, and a sweep's rankers."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from rllib_rec.data.read.movielens import cache_folder
from rllib_rec.errors import UserError
from rllib_rec.runs.files import read_tree, write_tree
from rllib_rec.runs.folder import Folder

# Rows and cases are hashed as they are, so the code that made them need not be.
RANKING_CODE = (
    "evaluation/baselines/*.py",
    *(f"evaluation/{name}.py" for name in ("bench", "metrics", "protocol", "tuning")),
    *(f"data/{name}.py" for name in ("cases", "events", "factors")),
    *("arrays.py", "blocks.py", "policy.py"),
)
EPISODE_CODE = ("env/**/*.py", "evaluation/episodes.py", "data/categories.py", "data/feedback.py")


def remembered(inputs: object, compute: Callable[[], Any], episodes: bool) -> Any:
    """`compute()`, a tree of arrays and numbers that `inputs` determine."""
    key = digest(inputs, _code_version(RANKING_CODE + EPISODE_CODE if episodes else RANKING_CODE))
    return kept_in(Folder.at(cache_folder() / "baselines"), key, compute)


def kept_in(folder: Folder, key: str, compute: Callable[[], Any]) -> Any:
    """A file that is damaged, or cannot be written, costs only the time to compute it again."""
    file = f"{key[:32]}.safetensors"
    with suppress(OSError, UserError):
        return read_tree(folder, file)
    result = compute()
    with suppress(OSError, UserError):
        write_tree(folder, file, result)
    return result


def digest(*values: object) -> str:
    """Of arrays, dataclasses and dicts of them, and anything that its `repr` describes."""
    hashed = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            hashed.update(repr(value.shape).encode() + value.tobytes())
        elif isinstance(value, dict):
            hashed.update(digest(*(part for name in sorted(value) for part in (name, value[name]))).encode())
        else:
            hashed.update((digest(*vars(value).values()) if is_dataclass(value) else repr(value)).encode())
    return hashed.hexdigest()


@cache
def _code_version(patterns: tuple[str, ...]) -> str:
    sources = [path for pattern in patterns for path in sorted(Path(__file__).parents[1].glob(pattern))]
    return digest(*map(Path.read_bytes, sources), version("implicit"))
