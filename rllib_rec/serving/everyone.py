"""Lists for every user, a table of them at a time."""

from collections.abc import Iterator

import numpy as np
from rich.console import Console
from rich.progress import Progress

from rllib_rec.serving.shortlists import Job, Lists, Shortlists

USERS_PER_TABLE, MAX_ROWS_PER_TABLE = 20_000, 2_000_000
# A smaller job is over before shortlists could pay for themselves.
MANY_USERS, MANY_SCORES = 50_000, 5e9


def everyones_lists(job: Job, exact: bool) -> Iterator[tuple[int, Lists]]:
    """Each table's first user, and its lists."""
    everyone, found = np.arange(len(job.rows)), None
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("Recommending", total=len(everyone))
        large = len(everyone) >= MANY_USERS and len(everyone) * job.items >= MANY_SCORES
        user_count = max(min(USERS_PER_TABLE, MAX_ROWS_PER_TABLE // min(job.k, job.items)), 1)
        # Shortlists hold every user's list in memory, so they are for short lists only.
        if large and not exact and job.agent.ranker and not job.agent.acting and user_count == USERS_PER_TABLE:
            found = Shortlists(job, job.agent.ranker).lists(lambda users: progress.advance(task, users))
        for start in range(0, len(everyone), user_count):
            users = everyone[start : start + user_count]
            yield start, (found[0][users], found[1][users]) if found else job.exact(users)
            progress.advance(task, 0 if found else len(users))
