"""Open a run or an exported model, and write the latter."""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from rllib_rec.algorithms.agent import Agent, on_this_machine
from rllib_rec.config import Config
from rllib_rec.data.likes import for_export
from rllib_rec.data.log import Log
from rllib_rec.errors import UserError
from rllib_rec.format_1 import agent_from
from rllib_rec.runs.files import read_arrays, write_arrays
from rllib_rec.runs.folder import MODEL_RECORD, Damaged, Folder
from rllib_rec.runs.formats import require_readable, stamp, stored_config
from rllib_rec.runs.logs import read_log, write_log
from rllib_rec.runs.run import Location, Run
from rllib_rec.runs.trial import MODEL_FILE
from rllib_rec.serving.checkpoints import is_checkpoint, read_checkpoint
from rllib_rec.serving.recommender import Recommender
from rllib_rec.serving.winners import current_agent


def load(location: Location, trial: str | None = None) -> Recommender:
    """The winner of a run (or the `trial` named), an exported model, or RLlib's checkpoint. Ray is not imported."""
    folder = Folder.at(location)
    record = folder.read_json(MODEL_RECORD)
    if record is None and is_checkpoint(folder) and not trial:
        return Recommender(*read_checkpoint(folder))
    if record is None:
        run = Run(folder)
        return Recommender(*current_agent(run, run.winner(trial), log := run.log()), log)
    if trial:
        raise UserError(f"{folder} is an exported model, which holds one trial only: leave out --trial.")
    require_readable(record, folder)
    config = on_this_machine(stored_config(record))
    arrays, log = read_arrays(folder, MODEL_FILE), read_log(folder)
    if "contents" in record and record["contents"] != _checksum(arrays, log):
        raise Damaged(f"The files in {folder} are not all of one model: copy the whole folder again.")
    return Recommender(config, agent_from(config, arrays), log)


def write_model(folder: Folder, config: Config, agent: Agent, log: Log, origin: dict[str, Any]) -> None:
    """Of the log it keeps what serving and `train --from` need, but no rating, event name or path."""
    kept, data = for_export(log, config.data, agent.repeats)
    kept = replace(kept, value=log.value, session=log.session, position=log.position)
    write_log(folder, kept)
    write_arrays(folder, MODEL_FILE, arrays := agent.arrays())
    data["columns"] = {"value": config.data.columns.value}  # Explanations call the reward by this name.
    stored = config.model_dump() | {"data": data, "split": config.split.model_dump(exclude={"test"})}
    # Last, as it is what makes the folder a model.
    folder.write_json(MODEL_RECORD, stamp() | origin | {"config": stored, "contents": _checksum(arrays, kept)})


def _checksum(arrays: dict[str, np.ndarray], log: Log) -> list[int | str]:
    """Each file has its own, which cannot tell that a copy over an older model stopped halfway."""
    return [log.fingerprint(), *(zlib.crc32(arrays[name].tobytes()) for name in sorted(arrays))]
