"""Test hosts: each has its own network, mounts, host name and processes, and no route out."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


def need(*programs):
    """Skips where the machine cannot run the test. CI installs everything, so there it fails instead."""
    missing = [program for program in ("unshare", "nsenter", "ip", *programs) if not shutil.which(program)]
    if missing or subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        (pytest.fail if os.environ.get("RLLIB_REC_ALL_TESTS") else pytest.skip)(
            f"needs {missing or 'root, for namespaces'}"
        )


class Host:
    def __init__(self, name, folder, hosts="", environment=None):
        self.home = folder / f"home-{name}"
        (self.home / "ray").mkdir(parents=True)
        # With this file Ray asks no cloud metadata service who hosts it.
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")
        (self.home / "hosts").write_text(f"127.0.0.1 localhost\n{hosts or f'127.0.0.1 {name}'}\n")
        self.environment = (
            os.environ
            | (environment or {})
            | {
                "HOME": str(self.home),
                "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
                "RAY_USAGE_STATS_ENABLED": "0",
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            }
        )
        self.holder = subprocess.Popen(
            shlex.split(
                "unshare --net --mount --uts --pid --fork --kill-child --mount-proc bash -c 'sleep 1200 & wait'"
            )
        )
        self.init = wait_for(
            lambda: [child for child in psutil.Process(self.holder.pid).children() if child.children()]
        )[0]
        self.started = []
        self.shell(
            f"hostname {name}; ip link set lo up; mount --bind ~/hosts /etc/hosts; "
            "mkdir -p /tmp/ray; mount --bind ~/ray /tmp/ray"
        )

    def _inside(self, arguments):
        return ["nsenter", "--target", str(self.init.pid), "--all", f"--wdns={self.home}", *map(str, arguments)]

    def run(self, *arguments):
        return subprocess.run(
            self._inside(arguments), env=self.environment, capture_output=True, text=True, timeout=240
        )

    def shell(self, script):
        result = self.run("bash", "-ec", script)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def start(self, *arguments):
        with (self.home / "output").open("ab") as output:
            self.started.append(
                subprocess.Popen(self._inside(arguments), env=self.environment, stdout=output, stderr=output)
            )
        return self.started[-1]

    @property
    def output(self):
        return (self.home / "output").read_text()

    def power_off(self):
        """The kernel ends every process of a namespace with its first."""
        self.holder.kill()
        for process in (self.holder, *self.started):
            process.wait()
