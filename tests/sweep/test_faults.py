"""The short version of benchmarks/faults.py, which holds the checks."""

import os
import random
import signal
import subprocess
import sys
import uuid

import pytest

from benchmarks.common import command
from benchmarks.faults import marked_processes, require_gone, survive
from tests.cluster.hosts import wait_for
from tests.support import TINY


@pytest.mark.parametrize(
    ("kind", "moment"), [("grid", "in a checkpoint write"), ("optuna+asha", "in training"), ("pbt", "by Ctrl-C")]
)
def test_a_killed_sweep_resumes_whole(kind, moment, tmp_path):
    assert survive(kind, [moment], tmp_path, random.Random(0)) == [moment]


def test_a_driver_killed_while_rays_agents_start_leaves_no_process():
    mark, script = uuid.uuid4().hex, "from rllib_rec.rllib.startup import start_ray; start_ray()"
    driver = subprocess.Popen([sys.executable, "-c", script], env=os.environ | {"FAULT_MARK": mark})
    # The driver, the control store, the raylet and its two agents.
    wait_for(lambda: len(set(marked_processes(mark))) >= 5)
    family = marked_processes(mark)
    driver.kill()
    assert driver.wait() == -9
    require_gone(family, mark)


def test_sigterm_to_the_group_acts_as_ctrl_c_with_a_read_only_home_and_a_long_tmpdir(tmp_path):
    # Nothing can be made below a file, not even by root.
    (tmp_path / "file").touch()
    (temp_directory := tmp_path / ("long" * 20)).mkdir()
    environment = {name: value for name, value in os.environ.items() if name != "RAY_TMPDIR"}
    environment |= {"HOME": str(tmp_path / "file/home"), "TMPDIR": str(temp_directory)}
    words = command("train", "--out", tmp_path / "run", settings=TINY | {"train.iterations": 10_000})
    with subprocess.Popen(words, env=environment, stderr=subprocess.PIPE, text=True, process_group=0) as driver:
        try:
            wait_for(lambda: (tmp_path / "run/trials/t0000/progress.json").exists() or driver.poll() is not None)
            # As `timeout` does: the process first, and then its group.
            driver.terminate()
            os.killpg(driver.pid, signal.SIGTERM)
            said = driver.communicate(timeout=50)[1]
        finally:
            driver.kill()
    assert driver.returncode == 130
    assert said.splitlines()[1:] == [f"Interrupted. To go on: rllib-rec resume {tmp_path / 'run'}"]
    assert {path.name for path in (tmp_path / "run").iterdir()} == {"run.json", "log", "trials"}
    assert list(temp_directory.glob("ray/session_*/logs"))
