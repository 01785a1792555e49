"""A trial's best agent, and what is made from it: itself brought up to date, and its simpler rivals."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from rllib_rec.algorithms.agent import Agent, on_this_machine
from rllib_rec.algorithms.fixed_weights import FixedWeights, search_weights
from rllib_rec.algorithms.updating import up_to_date
from rllib_rec.blocks import threads
from rllib_rec.config import Config
from rllib_rec.data.dataset import before_test, prepare
from rllib_rec.data.log import Log
from rllib_rec.data.split import Part, Partition
from rllib_rec.evaluation.cache import kept_in
from rllib_rec.format_1 import agent_from
from rllib_rec.policy import Policy
from rllib_rec.runs.files import read_arrays
from rllib_rec.runs.run import Run
from rllib_rec.runs.trial import MODEL_FILE, Trial

Arrays = dict[str, np.ndarray]


def best_agent(run: Run, trial: Trial) -> tuple[Config, Agent]:
    config = on_this_machine(run.config_of(trial))
    checkpoint = trial.checkpoint(trial.best(config.sweep.objective)["iteration"])
    return config, agent_from(config, read_arrays(checkpoint, MODEL_FILE))


def get_item_ids(known: Partition) -> pa.ChunkedArray:
    """The catalog of a model that was trained on `known`, by index."""
    return known.log.items["item"].take(known.order[: known.items])


def current_agent(run: Run, trial: Trial, log: Log, through: Part = "test") -> tuple[Config, Agent]:
    """After a time split the best agent has not seen the latest rows, and goes on to learn from them."""
    config, agent = best_agent(run, trial)
    if before_test(log, config) == "train":
        return config, agent

    def updated() -> Arrays:
        item_ids = get_item_ids(Partition(log, config, "train"))
        return up_to_date(agent, item_ids, prepare(log, config, through), config).arrays()

    return config, Agent.from_arrays(config, load_or_compute(run, trial, f"through-{through}", updated))


def rivals(run: Run, trial: Trial, log: Log, fixed_weights: bool = True) -> dict[str, Policy]:
    """The policy as the test meets it, its ranker alone and, where there is something to plan for, fixed weights."""
    config, agent = current_agent(run, trial, log, before_test(log, run.config_of(trial)))
    found: dict[str, Policy] = {"policy": agent}
    if agent.ranker is None:
        return found
    found["supervised"] = agent.ranker
    steps = trial.history[-1]["env_steps"]
    if fixed_weights and steps and config.seeks_return:

        def searched() -> Arrays:
            return {"weights": search_weights(best_agent(run, trial)[1].space, prepare(log, config), config, steps)}

        weights = load_or_compute(run, trial, f"weights-{steps}", searched)["weights"]
        found["fixed_weights"] = FixedWeights(agent.space, weights)
    return found


def load_or_compute(run: Run, trial: Trial, name: str, make: Callable[[], Arrays]) -> Arrays:
    """Made once for each best checkpoint, and again if the copy is damaged or cannot be written."""
    key = f"{name}-{trial.best(run.config.sweep.objective)['iteration']:06d}"
    return kept_in(trial.folder / "current", key, threads(run.config.resources.cpus)(make))
