"""The run folder: the one record of a sweep, from which it is resumed, queried and served."""

import logging
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from rllib_rec.config import Config
from rllib_rec.config.loading import RL_SECTIONS, with_values
from rllib_rec.data.log import Log
from rllib_rec.data.split import LogWithTestFile, load_test_file
from rllib_rec.errors import UserError
from rllib_rec.runs import checksums
from rllib_rec.runs.folder import RUN_FILE, Folder
from rllib_rec.runs.formats import FORMAT_VERSION, require_readable, stamp, stored_config
from rllib_rec.runs.logs import LOG_FILES, read_log, write_log
from rllib_rec.runs.trial import Trial

RANKERS = "rankers"
TEST_LOG = "test_log"
TRIAL_ID = re.compile(r"t[0-9]{4,}")

Location = str | Path | Folder

logger = logging.getLogger(__name__)


class Run:
    def __init__(self, location: Location) -> None:
        self.folder = Folder.at(location).reopened()
        self.record = self.folder.read_json(RUN_FILE)
        if self.record is None:
            raise UserError(f"{self.folder} holds no {RUN_FILE}: give the --out folder of `train` or `sweep`.")
        require_readable(self.record, self.folder)
        self.config = stored_config(self.record)

    @classmethod
    def create(cls, folder: Folder, config: Config, log: Log) -> Self:
        test_log = load_test_file(config) if config.split.test else None
        record = stamp() | {"config": config.model_dump(), "fingerprint": log.fingerprint()}
        folder.write_json(RUN_FILE, record | ({"test_fingerprint": test_log.fingerprint()} if test_log else {}))
        write_log(folder / "log", log)
        if test_log:
            write_log(folder / TEST_LOG, test_log)
        return cls(folder)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    def upgrade(self) -> None:
        """Call before writing to a run. Files of format 1 stay as they are, and the record takes their checksums."""
        if self.record["format_version"] == FORMAT_VERSION:
            return
        earlier = {"config": self.record["config"], "versions": self.record.get("versions")}
        if (version := self.record["format_version"]) == 1:
            names = [name for name in self.folder.files() if name.endswith(checksums.KINDS) and name != RUN_FILE]
            earlier["files"] = {name: checksums.crc32(self.folder.read_unchecked(name)) for name in names}
        self.record = self.record | stamp() | {"config": self.config.model_dump(), f"format_{version}": earlier}
        self.folder.write_json(RUN_FILE, self.record)
        self.folder = self.folder.reopened()

    def reconfigure(self, config: Config) -> None:
        self.upgrade()
        self.config, self.record = config, self.record | {"config": config.model_dump()}
        self.folder.write_json(RUN_FILE, self.record)

    @property
    def rankers(self) -> Folder | None:
        """Where its trials share their rankers, if any two may have the same."""
        return self.folder / RANKERS if RL_SECTIONS & {key.split(".")[0] for key in self.config.search} else None

    def log(self) -> Log:
        """The run's own copy. Its copy of `split.test` is read only when the test split is needed."""
        log = read_log(self.folder / "log")
        if not self.config.split.test or "split.test" in self.config.search:
            return log
        return LogWithTestFile(**vars(log), read_test_log=self._read_test_log)

    def _read_test_log(self) -> Log:
        directory, fingerprint = self.folder / TEST_LOG, self.record.get("test_fingerprint")
        if fingerprint is None:
            logger.warning(
                f"{self.folder} has no copy or fingerprint of split.test, so the test metrics are those of "
                f"{self.config.split.test} as it is now."
            )
            return load_test_file(self.config, format_version=2)
        has_copy = set(LOG_FILES) <= set(directory.names())
        test_log = read_log(directory) if has_copy else load_test_file(self.config)
        if test_log.fingerprint() != fingerprint:
            raise UserError(
                f"{directory if has_copy else self.config.split.test} does not have the rows that split.test had when "
                f"this run began: restore {directory} from a copy, or start a new run."
            )
        return test_log

    def trials(self) -> list[Trial]:
        """In order. Their models are not read: `winner` and `resume` find the damage in those."""
        ids = sorted((self.folder / "trials").names(), key=len)
        with ThreadPoolExecutor(16) as pool:
            return [trial for trial in (map if self.folder.is_local else pool.map)(self._read, ids) if trial]

    def trial(self, trial_id: str) -> Trial:
        if trial := self._read(trial_id):
            return trial
        raise UserError(f"{self.folder} has no trial {trial_id}: `rllib-rec trials` lists them.")

    def _read(self, name: str) -> Trial | None:
        listed = self.config.search.get("seed")
        seeds = len(listed) if isinstance(listed, list) else self.config.sweep.seeds
        return Trial.read(self.folder / "trials", name, seeds) if TRIAL_ID.fullmatch(name) else None

    def config_of(self, trial: Trial) -> Config:
        """The settings that made the trial's best checkpoint."""
        return with_values(self.config, trial.best(self.config.sweep.objective).get("values", trial.planned))

    def status(self, trial: Trial, alive: bool = False) -> str:
        if trial.outcome:
            return trial.outcome["status"]
        total = trial.planned.get("train.iterations", self.config.train.iterations)
        if len(trial.history) >= total or (trial.history and trial.history[-1].get("converged")):
            return "finished"
        return "running" if alive else "interrupted"

    def winner(self, trial_id: str | None = None, trials: list[Trial] | None = None) -> Trial:
        """The best trial with a whole model, of the setting that is best on average; or else the one named.

        The trials that it passes over are marked as damaged. If no model is whole, loading the one returned says why.
        """
        objective = self.config.sweep.objective
        trials = [self.trial(trial_id)] if trial_id else trials or self.trials()
        counted = [trial for trial in trials if (trial.history or trial.damage) and (trial_id or not _failed(trial))]
        # A setting that lost a seed to failure, or has yet to run one, must not win on its luckiest.
        groups = sorted(by_setting(counted).values(), key=lambda group: (-len(group), -mean_best(group, objective)))
        ranked = [
            trial
            for group in groups
            for trial in sorted(_trained(group), key=lambda trial: -trial.best(objective)[objective])
        ]
        if not ranked:
            cause = next((trial.damage for trial in trials if trial.damage), "`rllib-rec trials` shows the trials.")
            raise UserError(f"{self.folder} has no checkpoint to use: {cause}")
        if trial_id:
            return ranked[0]
        winner = next((trial for trial in ranked if trial.check_model(objective)), ranked[0])
        for trial in trials:
            if trial.damage:
                logger.warning(f"Trial {trial.id}: {trial.damage}")
        return winner


def _failed(trial: Trial) -> bool:
    outcome = trial.outcome and trial.outcome.get("before", trial.outcome)
    return outcome is not None and outcome["status"] == "failed"


def _trained(trials: list[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.history]


def by_setting(trials: Iterable[Trial]) -> dict[int, list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.setting].append(trial)
    return groups


def mean_best(trials: list[Trial], objective: str) -> float:
    """Over the trials that have a history; 0 if none has."""
    return statistics.fmean([trial.best(objective)[objective] for trial in _trained(trials)] or [0])
