"""One driver to a run, on file systems with and without flock."""

import errno
import os
import time

import filelock
import pytest

from rllib_rec.errors import UserError
from rllib_rec.runs import liveness
from rllib_rec.runs.folder import Folder

fcntl = pytest.importorskip("fcntl")


def fail_flock(monkeypatch, error_number):
    def raise_error(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(fcntl, "flock", raise_error)
    monkeypatch.setattr(liveness, "SETTLE_SECONDS", 0)


def write_remote_driver(directory, heartbeat_age):
    directory.write_json(liveness.DRIVER, {"host": "other", "pid": 1, "beat": time.time() - heartbeat_age})


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP], ids=errno.errorcode.get)
def test_without_flock_a_dead_driver_blocks_nothing_and_a_live_one_blocks_others(tmp_path, monkeypatch, error_number):
    fail_flock(monkeypatch, error_number)
    directory = Folder.at(tmp_path)
    write_remote_driver(directory, heartbeat_age=liveness.SILENCE_SECONDS + 1)
    (tmp_path / liveness.LOCK).write_text("1\nother\n")  # The dead driver's soft lock.
    with liveness.driving(directory):
        assert liveness.live_driver(directory)["pid"] == os.getpid()
        with pytest.raises(UserError, match="still running"), liveness.driving(directory):
            pass
    assert not list(tmp_path.iterdir())


def test_without_flock_the_last_of_two_simultaneous_drivers_continues(tmp_path, monkeypatch):
    fail_flock(monkeypatch, errno.ENOLCK)
    directory = Folder.at(tmp_path)
    monkeypatch.setattr(liveness.time, "sleep", lambda _: write_remote_driver(directory, heartbeat_age=0))
    with pytest.raises(UserError, match="has just started"), liveness.driving(directory):
        pass
    assert liveness.live_driver(directory)["host"] == "other"


def test_an_io_error_is_not_taken_for_missing_lock_support(tmp_path, monkeypatch):
    fail_flock(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match=os.strerror(errno.EIO)), liveness.driving(Folder.at(tmp_path)):
        pass


def test_the_lock_excludes_a_driver_before_the_first_heartbeat(tmp_path):
    with (
        filelock.FileLock(tmp_path / liveness.LOCK),
        pytest.raises(UserError, match="another process"),
        liveness.driving(Folder.at(tmp_path)),
    ):
        pass
