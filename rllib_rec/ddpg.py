"""RLlib's checkpoints are pickles, and those of format 1 look for their classes under these names."""

import importlib
import sys

MOVED = {
    **{f"ddpg.{name}": f"rllib.{name}" for name in ("algorithm", "config", "runner", "startup", "validation")},
    "data.histories": "format_1.pickles",
}

for old, new in MOVED.items():
    sys.modules[f"rllib_rec.{old}"] = globals()[old.partition(".")[2]] = importlib.import_module(f"rllib_rec.{new}")
