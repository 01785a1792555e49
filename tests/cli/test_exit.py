import subprocess
import sys

import pytest


@pytest.mark.parametrize("setup", ["pass", "gc.freeze()"], ids=["any command", "after the server's freeze"])
def test_the_command_exits_silently_with_triton_loaded(setup):
    """The first optimizer imports triton under torch's CUDA build."""
    pytest.importorskip("triton")
    program = f"import gc, triton; from rllib_rec.cli.main import main; {setup}; main()"
    result = subprocess.run([sys.executable, "-c", program, "--help"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
