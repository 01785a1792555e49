"""What the benchmarks share."""

import argparse
import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd


def arguments(description, **defaults):
    parser = argparse.ArgumentParser(description=description)
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", default=default, type=type(default))
    return parser.parse_args()


def command(*words, settings=None):
    options = [word for key, value in (settings or {}).items() for word in ("--set", f"{key}={value}")]
    return [sys.executable, "-m", "rllib_rec", *map(str, words), *options]


def timed(function, *values, **options):
    started = time.perf_counter()
    function(*values, **options)
    return time.perf_counter() - started


def timed_process(words):
    return timed(subprocess.run, words, check=True, capture_output=True)


def fresh(folder, *words, settings=None):
    """Seconds for a whole command that writes the run `folder`."""
    shutil.rmtree(folder, ignore_errors=True)
    return timed_process(command(*words, "--out", folder, settings=settings))


def in_turns(turns, *measures):
    """That many readings of each. The measures take turns, so that a slow spell of the machine falls on all."""
    return np.array([[measure() for measure in measures] for _ in range(turns)]).T


def against(work, peer, own_times, peer_times, amount=None):
    ours, theirs, ratios = np.median(own_times), np.median(peer_times), peer_times / own_times
    shown = [f"{amount / seconds:,.0f} a second" if amount else f"{seconds:.3g} s" for seconds in (ours, theirs)]
    ratio = f"{theirs / ours:.2f}x ({ratios.min():.2f} to {ratios.max():.2f})"
    return {"Work": work, "Ours": shown[0], "Peer": peer, "Theirs": shown[1], "Ratio": ratio}


def print_markdown(rows):
    table = pd.DataFrame(rows).fillna("").astype(str)
    for line in [table.columns, ["---"] * table.shape[1], *table.to_numpy()]:
        print(f"| {' | '.join(line)} |")
    print(flush=True)
