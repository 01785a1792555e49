"""The version of the stored format, and the settings that a record of each version holds."""

from importlib.metadata import version
from typing import Any

from pydantic import ValidationError

from rllib_rec.config import Config
from rllib_rec.errors import UserError
from rllib_rec.runs.folder import Damaged, Folder

FORMAT_VERSION = 3
PACKAGES = ("rllib-rec", "ray", "torch", "numpy", "scipy")

Record = dict[str, Any]
"""The content of `run.json` or `model.json`."""


def stamp() -> Record:
    return {"format_version": FORMAT_VERSION, "versions": {package: version(package) for package in PACKAGES}}


def require_readable(record: Record, folder: Folder) -> None:
    if record.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"{folder} has format version {record.get('format_version')}, and this release reads "
            f"up to {FORMAT_VERSION}: upgrade rllib-rec."
        )


def stored_config(record: Record) -> Config:
    """The settings of a run or an exported model, under today's keys."""
    settings = record.get("config")
    if record["format_version"] == 1 and isinstance(settings, dict):
        settings = _from_format_1(settings)
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, ("config", *problem["loc"])))
        raise Damaged(
            f"The settings in run.json or model.json are damaged ({key}: {problem['msg']}): restore it from a copy."
        ) from None


def _from_format_1(settings: dict[str, Any]) -> dict[str, Any]:
    """Format 1's nested settings as today's, with the values that keep its behaviour."""
    return settings | {"ddpg": {"n_step": 1, "actor_speed": 1} | settings.get("ddpg", {})}
