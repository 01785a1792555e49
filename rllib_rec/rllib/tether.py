"""Run the Python command in `sys.argv` so that Linux ends it with the raylet that started it."""

import ctypes
import os
import signal
import sys
from pathlib import Path

PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    # The raylet may have ended before that took hold.
    if Path(f"/proc/{os.getppid()}/comm").read_text().strip() == "raylet":
        os.execv(sys.executable, [sys.executable, "-u", *sys.argv[1:]])
