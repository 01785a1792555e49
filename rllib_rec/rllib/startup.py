"""Start or join Ray. Started here, Ray listens on loopback only and contacts nothing outside."""

import atexit
import logging
import os
import secrets
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import FrameType
from unittest.mock import DEFAULT, patch

import ray
from ray._common.utils import get_default_ray_temp_dir
from ray._private import ray_constants, services, utils
from ray._private.node import Node
from ray.exceptions import AuthenticationError

from rllib_rec.errors import ClusterRefused
from rllib_rec.rllib import tether

QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
# Loopback only. Tune's actors cannot use the workers that Ray starts in advance.
EMBEDDED = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
AGENT_PYTHON = "_build_python_executable_command_memory_profileable"
# A Unix socket's path has at most 103 bytes on macOS and 107 on Linux. Ray appends up to 64 to its directory's.
MAX_TEMP_DIRECTORY_BYTES = 39


def start_ray(address: str | None = None) -> bool:
    """Join the cluster at `address`, or start an embedded Ray. Returns False if Ray was running already."""
    if ray.is_initialized():
        if address not in (None, "auto", ray.get_runtime_context().gcs_address):
            raise ClusterRefused(
                f"This process is already connected to another Ray than {address}: call ray.shutdown()."
            )
        return False
    embedded = address in (None, "local")
    if embedded and not os.access(Path.home(), os.W_OK) and not (Path.home() / ".ray/auth_token").exists():
        # Ray would write its token to that file.
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    with ExitStack() as patches:
        patches.enter_context(patch.dict(os.environ, QUIET | EMBEDDED if embedded else QUIET))
        # Ray read these variables when it was imported; its other processes will read them afresh.
        patches.enter_context(patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        if embedded:
            patches.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
            # The API server asks cloud metadata addresses who hosts it, and Ray has no switch for that.
            patches.enter_context(patch.object(Node, "start_api_server"))
            # One machine needs no autoscaler, forwarded logs or dashboard metrics, and each is slow to start.
            patches.enter_context(patch.multiple(Node, start_monitor=DEFAULT, start_log_monitor=DEFAULT))
            patches.enter_context(patch.object(utils, "get_dashboard_dependency_error", return_value=ImportError()))
        if embedded and sys.platform == "linux":
            # Ray's two agents outlive by minutes a driver that is killed while they start.
            python = [sys.executable, "-I", tether.__file__]
            patches.enter_context(patch.object(services, AGENT_PYTHON, return_value=python))
            # A SIGTERM to the process group must reach only the driver, which needs Ray alive to stop its trials.
            # Linux still kills Ray's processes when the driver dies.
            patches.enter_context(
                patch.object(services, "ConsolePopen", partial(services.ConsolePopen, process_group=0))
            )
        try:
            options = {"include_dashboard": False, **_get_temp_directory_option()} if embedded else {}
            ray.init(address or "local", log_to_driver=False, logging_level=logging.ERROR, **options)
        except (OSError, AuthenticationError) as error:
            failed = "start Ray" if embedded else f"join Ray at {address}"
            raise ClusterRefused(f"Cannot {failed}: {error}") from None
        except SystemExit as stop:
            # Ray's own answer to SIGTERM.
            raise KeyboardInterrupt if stop.code == signal.SIGTERM else stop from None
    return True


def _get_temp_directory_option() -> dict[str, str]:
    """Ray's files stay under TMPDIR. If that path is too long for its sockets, Ray gets a short symlink to it."""
    directory = Path(get_default_ray_temp_dir()).absolute()
    if len(os.fsencode(directory)) <= MAX_TEMP_DIRECTORY_BYTES:
        return {}
    directory.mkdir(parents=True, exist_ok=True)
    link = Path("/tmp", f"rllib-rec-{secrets.token_hex(8)}")
    try:
        link.symlink_to(directory)
    except OSError as error:
        raise OSError(
            f"{directory} is too long for its sockets, and {error}. Set RAY_TMPDIR to a short path."
        ) from None
    atexit.register(link.unlink, missing_ok=True)
    return {"_temp_dir": str(link)}


@contextmanager
def ray_running(address: str | None = None) -> Iterator[None]:
    """Leaves Ray, and the signal handlers that it and Tune replace, as they were found."""
    with sigterm_as_interrupt():
        started = start_ray(address)
        try:
            with sigterm_as_interrupt():
                yield
        finally:
            if started:
                ray.shutdown()


@contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    """Kubernetes and batch systems stop a process with SIGTERM, which should do what Ctrl-C does."""

    def interrupt(number: int, frame: FrameType | None) -> None:
        # `timeout` signals the process and then its group, and a second interrupt would abort the clean-up.
        signal.signal(signal.SIGTERM, lambda *_: None)
        handler = signal.getsignal(signal.SIGINT)
        (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)

    with ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                handlers.callback(signal.signal, number, signal.getsignal(number) or signal.SIG_DFL)
            signal.signal(signal.SIGTERM, interrupt)
        yield
