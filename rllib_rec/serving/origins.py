"""What `train --from` goes on from. It is a trial's best checkpoint, which has not learned from held-out rows."""

import logging
from typing import Any, NamedTuple

from rllib_rec.algorithms.agent import Agent, on_this_machine
from rllib_rec.config import Config
from rllib_rec.config.loading import with_values
from rllib_rec.data.likes import like_threshold
from rllib_rec.data.log import Log
from rllib_rec.data.split import Partition
from rllib_rec.errors import UserError
from rllib_rec.runs.files import read_tree, write_tree
from rllib_rec.runs.folder import MODEL_RECORD, Damaged, Folder
from rllib_rec.runs.formats import require_readable, stored_config
from rllib_rec.runs.logs import read_log
from rllib_rec.runs.run import Location, Run
from rllib_rec.runs.starts import START_FILE, start_of
from rllib_rec.runs.trial import TRAINING_FILE, Trial
from rllib_rec.serving.winners import best_agent

# Both would be stale on a newer log.
NOT_CARRIED = ("replay", "optimizer")
TRAIN_AFRESH = "Only a model with a ranker of this release can go on to a newer log: train without --from."

logger = logging.getLogger(__name__)


class Origin(NamedTuple):
    config: Config
    """With an inferred `data.like_above` filled in, as an exported log has no ratings to infer it from."""
    agent: Agent
    networks: dict[str, Any]
    """Its algorithm's critics and targets, without which the first updates would undo the actor."""
    iterations: int
    """How many its settings needed, from scratch."""
    known: Partition
    """Its training rows and items."""


def read_origin(location: Location) -> Origin:
    """Of a run's winner, or of an exported model."""
    folder = Folder.at(location)
    if (record := folder.read_json(MODEL_RECORD)) is None:
        run = Run(folder)
        origin = origin_of(run, run.winner(), run.log())
        if origin.agent.ranker is None:
            raise UserError(TRAIN_AFRESH)
        return origin
    require_readable(record, folder)
    if not record.get("has_start"):
        raise UserError(TRAIN_AFRESH)
    start = read_tree(folder, START_FILE)
    config = on_this_machine(stored_config(record | start))
    as_exported = config.model_copy(update={"data": stored_config(record).data})
    known = Partition(read_log(folder), as_exported, "train")
    return Origin(config, Agent.from_arrays(config, start["agent"]), start["networks"], start["iterations"], known)


def origin_of(run: Run, trial: Trial, log: Log) -> Origin:
    config, agent = best_agent(run, trial)
    iterations, networks = trial.best(config.sweep.objective)["iteration"], {}
    try:
        for trainer in read_tree(trial.checkpoint(iterations), TRAINING_FILE).get("trainers", [])[:1]:
            networks = {name: part for name, part in trainer["method"].items() if name not in NOT_CARRIED}
    except Damaged as error:
        # The model is whole, and worth having without them.
        logger.warning(f"{error} Without it, `train --from` starts the critics afresh.")
    if start := start_of(run.folder):
        iterations = max(iterations, start["iterations"])
    known = Partition(log, config, "train")
    # A threshold of 0 stays unset, so that a newer log without ratings can still be read.
    if config.data.like_above is None and (threshold := like_threshold(log, None)):
        config = with_values(config, {"data.like_above": threshold})
    return Origin(config, agent, networks, iterations, known)


def write_origin(folder: Folder, origin: Origin) -> None:
    """Into an exported model, which keeps no path. That there was a test file still decides the split."""
    source = "synthetic" if origin.config.data.source == "synthetic" else ""
    unnamed = {"data.source": source, "data.items": None, "split.test": origin.config.split.test and "a file"}
    config = with_values(origin.config, unnamed).model_dump()
    start = {"agent": origin.agent.arrays(), "networks": origin.networks, "iterations": origin.iterations}
    write_tree(folder, START_FILE, start | {"config": config})
