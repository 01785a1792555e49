"""`report`: gather what the page shows."""

import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from rllib_rec.errors import UserError
from rllib_rec.evaluation.lists import ListSource
from rllib_rec.reports.page import Sample, is_report, render
from rllib_rec.runs.folder import whole_file
from rllib_rec.runs.run import Location, Run
from rllib_rec.serving.assessment import assess
from rllib_rec.serving.loading import load

SAMPLE_USERS, SAMPLE_ITEMS = 3, 5


def report(location: Location, out: str | Path | None = None, against: ListSource | None = None) -> Path:
    """Write one self-contained HTML page, by default `report.html` in the run folder. Returns its path."""
    run = Run(location)
    path = Path(out or Path(run.folder.path if run.folder.is_local else ".", "report.html")).expanduser()
    _validate_output_path(path)
    winner = run.winner().id
    recommender = load(run.folder, winner)
    known = len(recommender.users)
    indices = np.random.default_rng(0).choice(known, min(SAMPLE_USERS, known), replace=False)
    users = recommender.users.take(indices).to_pylist()
    samples = [
        Sample(user, recommender.likes(user).tail(SAMPLE_ITEMS), recommender.recommend(user, k=SAMPLE_ITEMS))
        for user in users
    ]
    comparable = [sample.user for sample in samples if len(sample.recommended) > 1]
    explanation = recommender.explain(comparable[0]) if recommender.agent.serves_new_users and comparable else None
    page = render(run, assess(run.folder, winner, against=against), run.log().reading, samples, explanation)
    with whole_file(path) as file:
        file.write(page.encode())
    return path


def _validate_output_path(path: Path) -> None:
    """Fail before the evaluation if the report cannot be written to `path`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            if not is_report(path):
                raise UserError(
                    f"{path} already exists and is not a report, so it is left as it is: choose another --out."
                )
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise UserError(
            f"Cannot write the report to {path} ({error.strerror}): give a writable file as --out."
        ) from None
