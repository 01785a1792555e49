"""Speed beside the peers, in one run. Calls have one thread a side, and whole commands all cores.

    python -m benchmarks.speed --logs FOLDER --rectools PYTHON [--parts top_10,planning] [--turns 3]

FOLDER holds ml-1m and amazon-beauty. PYTHON is that of an environment with `rectools[torch]`. The learning curves of
`planning` and `next_item` are kept in `--out`, so a second call goes on where the first stopped.
"""

import tempfile
from pathlib import Path

from benchmarks.calls import calls, top_10
from benchmarks.common import arguments, print_markdown
from benchmarks.next_item import next_item
from benchmarks.planning_peers import planning
from benchmarks.scale import hundred_million, ten_million
from benchmarks.training import sharing, short_sweep, steps
from rllib_rec.blocks import threads

PARTS = (sharing, short_sweep, steps, planning, next_item, top_10, calls, ten_million, hundred_million)


def main():
    parts = {part.__name__: part for part in PARTS}
    given = arguments(__doc__, logs="data", rectools="python", out="runs/planning", turns=3, parts=",".join(parts))
    given.movielens = str(Path(given.logs, "ml-1m").resolve())
    with threads(1), tempfile.TemporaryDirectory() as folder:
        for name in given.parts.split(","):
            print_markdown(list(parts[name](given, Path(folder))))


if __name__ == "__main__":
    main()
