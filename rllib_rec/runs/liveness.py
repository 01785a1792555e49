"""One driver to a run. A lock keeps a second out; `driver.json` tells readers, and other hosts, that one is alive."""

import contextlib
import errno
import socket
import threading
import time
from collections.abc import Iterator
from typing import Any

import filelock
import psutil

from rllib_rec.errors import UserError
from rllib_rec.runs.folder import Damaged, Folder

DRIVER, LOCK = "driver.json", "driver.lock"
BEAT_SECONDS, SILENCE_SECONDS, SETTLE_SECONDS = 5, 30, 0.5
# What flock reports on Lustre without its flock option, NFS without lockd, and some SMB and FUSE mounts.
LOCK_UNSUPPORTED_ERRNOS = {errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP}


def live_driver(folder: Folder) -> dict[str, Any] | None:
    try:
        driver = folder.read_json(DRIVER)
    except Damaged:
        return None  # A live driver would have written it again.
    if driver is None:
        return None
    if driver["host"] != socket.gethostname():
        return driver if time.time() - driver["beat"] < SILENCE_SECONDS else None
    try:
        process = psutil.Process(driver["pid"])
        # A pid can be used again, and a copy of a running folder has no driver of its own.
        same = abs(process.create_time() - driver["started"]) < 2 and driver["folder"] == str(folder)
        return driver if same and process.status() != psutil.STATUS_ZOMBIE else None
    except psutil.NoSuchProcess:
        return None


def require_idle(folder: Folder) -> None:
    if driver := live_driver(folder):
        raise UserError(
            f"{folder} is still running, in process {driver['pid']} on {driver['host']}. Let it finish or stop it; "
            f"a driver on another host counts as dead after {SILENCE_SECONDS} s of silence."
        )


@contextlib.contextmanager
def driving(folder: Folder) -> Iterator[None]:
    process = psutil.Process()
    me = {"host": socket.gethostname(), "pid": process.pid, "started": process.create_time(), "folder": str(folder)}
    ending = threading.Event()

    def beat() -> None:
        while not ending.wait(BEAT_SECONDS):
            # A full disk is reported by the trial that meets it.
            with contextlib.suppress(OSError):
                folder.write_json(DRIVER, me | {"beat": time.time()})

    require_idle(folder)
    with _hold_lock(folder) if folder.is_local else contextlib.nullcontext(False) as is_locked:
        folder.write_json(DRIVER, me | {"beat": time.time()})
        if not is_locked:
            # S3 and some file systems have no locks. Of two drivers that started together, the last writer continues.
            time.sleep(SETTLE_SECONDS)
            if not me.items() <= (folder.read_json(DRIVER) or {}).items():
                raise UserError(f"Another process has just started on {folder}: let it finish.")
        heart = threading.Thread(target=beat, daemon=True)
        heart.start()
        try:
            yield
        finally:
            ending.set()
            heart.join()
            folder.remove(DRIVER)


@contextlib.contextmanager
def _hold_lock(folder: Folder) -> Iterator[bool]:
    """Yields False if the file system has no locks. The kernel releases the lock when the process exits."""
    # A soft lock is a marker file, which would outlive a driver that is killed on another host.
    lock = filelock.FileLock(f"{folder}/{LOCK}", fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"{folder} is still running in another process: let it finish or stop it.") from None
    except OSError as error:
        if error.errno not in LOCK_UNSUPPORTED_ERRNOS:
            raise
    try:
        yield lock.is_locked
    finally:
        try:
            # Safe while held, as filelock checks that what it locked is still there. On Windows it removes the file.
            with contextlib.suppress(PermissionError):
                folder.remove(LOCK)
        finally:
            lock.release()
