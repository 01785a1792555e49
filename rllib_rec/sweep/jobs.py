"""Hand a run to the cluster as a Ray Job, so that the launching machine can disconnect."""

import os
import shlex
import sys
import time
from collections.abc import Sequence
from unittest.mock import patch

from rllib_rec.errors import ClusterRefused
from rllib_rec.runs.run import Run
from rllib_rec.sweep.cluster import WAITING
from rllib_rec.sweep.driver import SCRATCH

START_SECONDS = 300
# Ray's client prefers these to the address that it is given.
NO_OTHER_ADDRESS = {"RAY_ADDRESS": "", "RAY_API_SERVER_ADDRESS": ""}


def is_job_address(address: str | None) -> bool:
    return address is not None and address.startswith(("http://", "https://"))


def submit(run: Run, address: str, options: Sequence[str] = ()) -> str:
    """The job resumes the run where it lies. Returns its id once it trains, or waits for nodes."""
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobStatus, JobSubmissionClient

    run.folder.remove(SCRATCH)
    entrypoint = shlex.join(["rllib-rec", "resume", str(run.folder), "--address", "auto", *options])
    ended = {trial.id: trial.outcome for trial in run.trials()}
    try:
        with patch.dict(os.environ, NO_OTHER_ADDRESS):
            client = JobSubmissionClient(address)
        job = client.submit_job(entrypoint=entrypoint)
    except (AuthenticationError, RuntimeError, OSError) as error:
        raise ClusterRefused(f"{address} did not take the job: {error}") from None
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline and SCRATCH not in run.folder.names():
        status = client.get_job_status(job)
        if status == JobStatus.SUCCEEDED:
            break
        lines = client.get_job_logs(job).strip().splitlines()
        if status.is_terminal():
            if any(trial.outcome != ended.get(trial.id) for trial in run.trials()):
                break
            ending = "\n".join(lines[-3:])
            raise ClusterRefused(f"Job {job} ended before any trial ran. Can the cluster see {run.folder}?\n{ending}")
        if waiting := [line for line in lines if line.startswith(WAITING)]:
            print(waiting[0], file=sys.stderr)
            break
        time.sleep(0.5)
    return job
