"""What a driver does about crashes and damage before it trains. The caller must hold the run."""

import logging
import posixpath
import uuid

from rllib_rec.runs.files import read_arrays
from rllib_rec.runs.folder import Damaged
from rllib_rec.runs.run import RANKERS, Run
from rllib_rec.runs.trial import PROGRESS, TRAINING_FILE, Trial

logger = logging.getLogger(__name__)


def examine(run: Run) -> None:
    """Read every file that will be served or trained on. A damaged trial is marked, and keeps all its files."""
    for trial in run.trials():
        if trial.history and not trial.unreadable:
            stored = trial.outcome
            if stored and trial.damage:
                trial.outcome = stored["before"]
            trial.check_model(run.config.sweep.objective)
            if run.status(trial) == "interrupted":
                _find_whole_state(trial, run.config.sweep.objective)
            if trial.outcome != stored:
                trial.set_outcome(trial.outcome)
        if trial.damage:
            logger.warning(f"{trial.id} is left as it is. {trial.damage} Or train it anew: resume --retry-failed.")


def _find_whole_state(trial: Trial, objective: str) -> None:
    try:
        read_arrays(trial.checkpoint(len(trial.history)), TRAINING_FILE)
    except Damaged as error:
        best = trial.best(objective)["iteration"]
        try:
            read_arrays(trial.checkpoint(best), TRAINING_FILE)
        except Damaged:
            trial.note_damage(error)
            return
        logger.warning(f"{trial.id} goes on from iteration {best}, its best, because {str(error).rpartition(':')[0]}.")
        trial.history = trial.history[:best]
        trial.folder.write_json(PROGRESS, trial.history)


def retry(run: Run) -> None:
    """Reopen failed trials. Damaged ones start anew, and their files are moved to `damaged/`."""
    for trial in run.trials():
        if run.status(trial) == "failed":
            trial.reopen()
        elif trial.damage:
            aside = run.folder / "damaged" / f"{trial.id}-{uuid.uuid4().hex[:8]}"
            for name in trial.folder.files():
                aside.filesystem.create_dir(posixpath.dirname((aside / name).path))
                aside.filesystem.move((trial.folder / name).path, (aside / name).path)
            (run.folder / "trials").remove(trial.id)
            if trial.planned:
                Trial.create(run.folder / "trials", trial.id, trial.setting, trial.planned)
            logger.warning(f"{trial.id} starts anew. Its files are now in {aside}.")


def tidy(run: Run) -> None:
    """Remove what a process that died was in the middle of writing."""
    run.folder.remove_unfinished()
    (run.folder / "log").remove_unfinished()
    (run.folder / RANKERS).remove_unfinished()
    for trial in run.trials():
        if not trial.damage:
            trial.folder.remove_unfinished()
            trial.tidy(run.config.sweep.objective)
