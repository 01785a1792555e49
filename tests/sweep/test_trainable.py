"""What a trial makes of its Algorithm's results and errors. The Algorithm is a stand-in, so no Ray starts."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import ray
import safetensors.numpy
from tensorboardX.record_writer import RecordWriter

from rllib_rec.sweep import trainable
from rllib_rec.sweep.trainable import SweepTrial
from tests.support import recorded_run


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(ray.util, "get_node_ip_address", lambda: "127.0.0.1")
    return recorded_run(tmp_path / "run", {"train.iterations": 5}, [])


def step(run, train):
    trial = SweepTrial.__new__(SweepTrial)
    trial.setup({}, run, {})
    trial._trial_info = SimpleNamespace(trial_name="t0000")
    trial.record, trial.values = run.trial("t0000"), {"seed": 0}
    agent = SimpleNamespace(arrays=dict, serialised=lambda: safetensors.numpy.save({}))
    trial.algorithm = SimpleNamespace(train=train, served_agent=lambda: agent, snapshot=dict)
    return trial.step()


def result(**learned):
    return {
        "env_runners": {"num_env_steps_sampled_lifetime": 1},
        "learners": {"default_policy": learned},
        "evaluation": {"env_runners": {"hr_at_10": 0.5}},
    }


def raising(error):
    def train():
        raise error

    return train


@pytest.mark.parametrize(("converged", "done"), [(np.True_, True), (1.0, True), (False, False), (np.nan, False)])
def test_a_converged_trial_is_finished(run, converged, done):
    assert step(run, lambda: result(converged=converged))["done"] is done
    assert run.status(run.trial("t0000")) == ("finished" if done else "interrupted")


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (FileNotFoundError("prices.csv"), "FileNotFoundError: prices.csv"),
        (
            ray.exceptions.RayTaskError("sample", "", KeyError("genre"), ip="x").as_instanceof_cause(),
            "KeyError: 'genre'",
        ),
    ],
)
def test_an_error_in_the_users_code_fails_the_trial_at_once(run, error, reason):
    assert step(run, raising(error)) == {"done": True}
    assert (run.status(run.trial("t0000")), run.trial("t0000").outcome["reason"]) == ("failed", reason)


def test_a_lost_process_is_left_to_tune(run):
    with pytest.raises(ray.exceptions.RayActorError):
        step(run, raising(ray.exceptions.RayActorError()))
    assert run.trial("t0000").outcome is None


def test_an_event_file_is_tensorboards_own_and_needs_no_temporary_file(run, tmp_path, monkeypatch):
    """Windows cannot open such a file a second time."""
    monkeypatch.setattr(trainable, "tempfile", None)
    step(run, result)
    written = Path(run.trial("t0000").folder.path, "events.out.tfevents.000001").read_bytes()
    writer = RecordWriter(str(tmp_path / "theirs"))
    writer.write(written[12:-4])
    writer.close()
    assert written == (tmp_path / "theirs").read_bytes()
