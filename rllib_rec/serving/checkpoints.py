"""Read a checkpoint that RLlib wrote, as under `tune.Tuner`. It is pickled, and none of its code is run."""

import io
import pickle
from typing import Any

import numpy as np

from rllib_rec.algorithms.agent import Agent, on_this_machine
from rllib_rec.algorithms.trainer import Trainer
from rllib_rec.algorithms.updating import up_to_date
from rllib_rec.blocks import threads
from rllib_rec.config import Config
from rllib_rec.config.loading import load_config
from rllib_rec.data.dataset import before_test, prepare
from rllib_rec.data.log import Log
from rllib_rec.data.sources import iterate_readings
from rllib_rec.errors import UserError
from rllib_rec.runs.folder import Folder

STATE_FILE, ARGUMENTS_FILE = "algorithm_state.pkl", "class_and_ctor_args.pkl"
ARRAY_PARTS = {
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
}


class Inert(dict):
    """In the place of any object but an array. It holds the object's state, and does nothing."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *arguments: Any, **options: Any) -> None: ...

    def __call__(self, *arguments: Any) -> Inert:
        return Inert()

    def __setstate__(self, state: Any) -> None:
        self.update(state if isinstance(state, dict) else {})

    def append(self, item: Any) -> None: ...


class ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(module, name) if (module, name) in ARRAY_PARTS else Inert


def is_checkpoint(folder: Folder) -> bool:
    return STATE_FILE in folder.names()


def read_checkpoint(folder: Folder) -> tuple[Config, Agent, Log]:
    """A checkpoint has no ids of users, so the log is read again from where its settings say."""
    state = _unpickled(folder, STATE_FILE)
    if "trainers" not in state.get("ddpg", {}):
        raise UserError(f"{folder} is no checkpoint of this release's DDPG: open it with Algorithm.from_checkpoint.")
    arguments, _ = _unpickled(folder, ARGUMENTS_FILE)["ctor_args_and_kwargs"]
    settings = arguments[0]["env_config"]
    trained_on, config = settings.pop("dataset")["train"], on_this_machine(load_config(settings))
    with threads(config.resources.cpus):
        for log in iterate_readings(config.data):
            dataset = prepare(log, config)
            if all(np.array_equal(trained_on[name], getattr(dataset.train, name)) for name in ("offsets", "item")):
                break
        else:
            raise UserError(f"The checkpoint was trained on other rows than {config.data.source} has now: restore it.")
        trainer = Trainer(Agent(config, Agent.shape_of(dataset, config)), dataset, config)
        trainer.restore(state["ddpg"]["trainers"][0])
        agent = Agent.from_arrays(config, trainer.served.arrays())
        if before_test(log, config) != "train":
            agent = up_to_date(agent, dataset.catalogue["item"], prepare(log, config, "test"), config)
    return config, agent, log


def _unpickled(folder: Folder, name: str) -> Any:
    content = io.BytesIO(folder.read(name))
    try:
        return ArraysOnly(content).load()
    except (pickle.UnpicklingError, EOFError, ValueError, TypeError, AttributeError) as error:
        raise folder.damaged(name, error) from None
