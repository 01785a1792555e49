"""The Tune trial: it trains the Algorithm and commits each iteration to the run folder, where it also resumes from."""

# Ray evaluates the annotations of actor methods, and DDPG is imported for type checking only.
from __future__ import annotations

import contextlib
import gc
import json
import struct
import tempfile
import time
import traceback
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import ray
from ray import tune

from rllib_rec.config import Config
from rllib_rec.config.loading import with_values
from rllib_rec.data.dataset import Dataset, dataset_key
from rllib_rec.errors import Diverged, UserError
from rllib_rec.runs.files import read_tree, write_arrays, write_tree
from rllib_rec.runs.folder import Damaged, Folder
from rllib_rec.runs.run import Run
from rllib_rec.runs.starts import start_of
from rllib_rec.runs.trial import EVENTS, MODEL_FILE, TRAINING_FILE, Row

if TYPE_CHECKING:
    from rllib_rec.rllib.algorithm import DDPG

STORAGE_ERROR = "storage_error"


class StorageError(Exception):
    """The run folder failed, which is no fault of the trial's."""


@contextlib.contextmanager
def storage() -> Iterator[None]:
    try:
        yield
    except Damaged:
        raise
    except OSError as error:
        raise StorageError(str(error)) from error


def build_algorithm(config: Config, dataset: Dataset, start: dict[str, Any] | None = None) -> DDPG:
    # Imported here so that the driver never pays for torch and RLlib.
    from rllib_rec.rllib.config import DDPGConfig

    # An agent that goes on from another keeps that one's item features in their places.
    shape = start and json.loads(start["agent"]["shape"].tobytes())

    class Continued(DDPGConfig):
        def get_default_rl_module_spec(self) -> Any:
            spec = super().get_default_rl_module_spec()
            spec.model_config["shape"] = shape
            return spec

    # RLlib would make a folder in ~/ray_results, which may be read-only, and never write to it.
    with tempfile.TemporaryDirectory() as unused, patch("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", unused):
        blank = Continued() if start else DDPGConfig()
        algorithm = blank.environment(env_config=config.model_dump() | {"dataset": dataset}).build_algo()
    if start:
        algorithm.loop.on_trainers(lambda trainer: trainer.go_on_from(start))
    return algorithm


@cache
def _load_for_good() -> None:
    """Keeps the garbage collector from the million objects of RLlib and torch, which outlive every trial."""
    gc.disable()
    import torch

    import rllib_rec.rllib.algorithm  # noqa: F401

    torch.optim.Adam([torch.zeros(1)])  # The first optimizer imports half of torch.
    gc.freeze()
    gc.enable()


class SweepTrial(tune.Trainable):
    """An actor serves one trial after another, so each is set up on its first step."""

    def setup(self, config: dict[str, Any], run: Run, datasets: dict[str, Dataset]) -> None:
        self.run, self.datasets = run, datasets
        self.algorithm: DDPG | None = None
        self.donor: dict[str, Any] | None = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        return True

    def cleanup(self) -> None:
        if self.algorithm:
            self.algorithm.stop()
        self.algorithm = self.donor = None
        gc.collect()  # An Algorithm is full of cycles, and its arrays would pile up from trial to trial.

    def step(self) -> dict[str, Any]:
        try:
            try:
                return self._step()
            except StorageError:
                raise
            except Exception as error:
                with storage():
                    self._end_by(error)
                return {"done": True}
        except StorageError as error:
            return {"done": True, STORAGE_ERROR: str(error)}

    def _end_by(self, error: BaseException) -> None:
        # What a remote runner or learner raised arrives wrapped.
        while isinstance(error, ray.exceptions.RayTaskError):
            error = error.cause
        if isinstance(error, ray.exceptions.RayError):
            raise error  # A lost process: Tune starts the trial again, and it goes on from its checkpoint.
        record = self.run.trial(self.trial_name)
        if isinstance(error, Damaged):
            record.note_damage(error)
            record.set_outcome(record.outcome)
        else:
            reason = str(error) if isinstance(error, Diverged | UserError) else f"{type(error).__name__}: {error}"
            record.end("failed", reason, traceback.format_exc())

    def _step(self) -> dict[str, Any]:
        # Not in `setup`, where Tune would take an ImportError for a lost process and retry it.
        _load_for_good()
        started = time.perf_counter()
        if self.algorithm is None:
            with storage():
                self.record = self.run.trial(self.trial_name)
            if self.run.status(self.record) != "interrupted":
                return {"done": True}
            self.algorithm = self._resumed()
        row = self._row(self.algorithm.train())
        model, state = self.algorithm.served_agent().arrays(), self.algorithm.snapshot()
        with storage():
            checkpoint = self.record.checkpoint(row["iteration"])
            write_arrays(checkpoint, MODEL_FILE, model)
            write_tree(checkpoint, TRAINING_FILE, state)
            self.record.folder.write(f"{EVENTS}{row['iteration']:06d}", _tensorboard_event(row))
            row["seconds"] += time.perf_counter() - started
            self.record.commit(row, self.run.config.sweep.objective)
        return row | {"done": self.run.status(self.record) == "finished"}

    def _resumed(self) -> DDPG:
        import torch

        # PBT hands over another trial's whole config; the seed stays this trial's own.
        self.values = self.config["trial"]["values"] | {"seed": self.record.planned["seed"]}
        config = with_values(self.run.config, self.values)
        torch.set_num_threads(config.resources.cpus)
        with storage():
            start = start_of(self.run.folder)
        algorithm = build_algorithm(config, self.datasets[dataset_key(config)], start)
        if rankers := self.run.rankers:
            algorithm.loop.on_trainers(lambda trainer: trainer.share_ranker(rankers))
        if self.donor and all(row["copied_from"] != self.donor["name"] for row in self.record.history):
            algorithm.restore_snapshot(self.donor["snapshot"])
        else:
            self.donor = None
            if self.record.history:
                with storage():
                    state = read_tree(self.record.checkpoint(len(self.record.history)), TRAINING_FILE)
                algorithm.restore_snapshot(state)
        return algorithm

    def _row(self, result: dict[str, Any]) -> Row:
        history, donor, self.donor = self.record.history, self.donor, None
        sampled, learned = result["env_runners"], dict(result["learners"]["default_policy"])
        # RLlib hands back NumPy's types, which JSON does not take, and NaN for what was not logged.
        learned["converged"] = bool(learned.get("converged") == 1)
        return {
            "iteration": len(history) + 1,
            "env_steps": int(sampled["num_env_steps_sampled_lifetime"]),
            **learned,
            "seconds": history[-1]["seconds"] if history else 0.0,
            # RLlib's order differs from process to process.
            **dict(sorted(result["evaluation"]["env_runners"].items())),
            "training_return": sampled.get("episode_return_mean"),
            "time": time.time(),
            "node": ray.util.get_node_ip_address(),
            "copied_from": donor and donor["name"],
            "values": self.values,
        }

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """Only PBT asks for Tune's own checkpoints, to carry one trial's state to another."""
        if self.algorithm:
            donor = {"name": f"{self.trial_name}@{len(self.record.history)}", "snapshot": self.algorithm.snapshot()}
            write_tree(Folder.at(checkpoint_dir), TRAINING_FILE, donor)

    def load_checkpoint(self, checkpoint_dir: Any) -> None:
        self.cleanup()
        donor = read_tree(Folder.at(checkpoint_dir), TRAINING_FILE)
        # This trial's own state is never newer there than in the run folder.
        self.donor = None if donor["name"].startswith(f"{self.trial_name}@") else donor


def _tensorboard_event(row: Row) -> bytes:
    """A file for each iteration: it can be written again after a crash, and S3 cannot append."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.proto.summary_pb2 import Summary
    from tensorboardX.record_writer import masked_crc32c

    figures = {
        name: value for name, value in row.items() if isinstance(value, float) and name not in ("time", "seconds")
    }
    summary = Summary(value=[Summary.Value(tag=name, simple_value=value) for name, value in figures.items()])
    event = Event(wall_time=row["time"], step=row["env_steps"], summary=summary).SerializeToString()
    # A TFRecord: the length, then the event, each followed by its checksum.
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (struct.pack("<Q", len(event)), event))
