"""One trial's folder. Replacing `progress.json` commits an iteration; checkpoints that it does not name are litter."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from rllib_rec.runs.files import read_arrays
from rllib_rec.runs.folder import Damaged, Folder, Missing

PLAN, PROGRESS, OUTCOME = "plan.json", "progress.json", "outcome.json"
MODEL_FILE, TRAINING_FILE = "model.safetensors", "training.safetensors"
CHECKPOINT, EVENTS = "checkpoint_", "events.out.tfevents."

Row = dict[str, Any]


@dataclass
class Trial:
    folder: Folder
    id: str
    setting: int
    """Trials that differ only by seed share this number."""
    planned: dict[str, Any]
    """The searched keys and the seed, as the trial began. Empty if damage took them."""
    history: list[Row]
    """A row for each iteration. Its `values` are the searched keys as they stood then."""
    outcome: dict[str, Any] | None
    """Why the trial ended early, if it did."""
    unreadable: bool = False
    """Whether one of the three JSON files is damaged. Nothing is then written to the folder."""

    @classmethod
    def read(cls, trials: Folder, trial_id: str, seeds: int = 1) -> Self | None:
        folder, found, errors = trials / trial_id, dict[str, Any](), list[Damaged]()
        for name in (PLAN, PROGRESS, OUTCOME):
            try:
                found[name] = folder.read_json(name)
            except Damaged as error:
                errors.append(error)
        if not errors and not (found[PLAN] and found[PROGRESS]):
            # Only the first checkpoint is written before there is a history.
            names = set(folder.names()) - {f"{CHECKPOINT}000001"}
            if found[PROGRESS] or any(name.startswith(CHECKPOINT) for name in names):
                errors += [folder.missing(name) for name in (PLAN, PROGRESS) if name not in names]
            if not errors and not found[PLAN]:
                return None
        history = found.get(PROGRESS) or []
        plan = found.get(PLAN) or {
            "setting": int(trial_id[1:]) // seeds,
            "values": history[0]["values"] if history else {},
        }
        trial = cls(folder, trial_id, plan["setting"], plan["values"], history, found.get(OUTCOME), bool(errors))
        if errors:
            trial.note_damage(errors[0])
        return trial

    @classmethod
    def create(cls, trials: Folder, trial_id: str, setting: int, values: dict[str, Any]) -> Self:
        (trials / trial_id).write_json(PLAN, {"setting": setting, "values": values})
        return cls(trials / trial_id, trial_id, setting, values, [], None)

    @property
    def values(self) -> dict[str, Any]:
        return self.history[-1]["values"] if self.history else self.planned

    @property
    def damage(self) -> str | None:
        return self.outcome["reason"] if self.outcome and self.outcome["status"] == "damaged" else None

    def best(self, objective: str) -> Row:
        """The earliest of the best iterations; empty before the first."""
        return max(self.history, key=lambda row: row[objective], default={})

    def checkpoint(self, iteration: int) -> Folder:
        return self.folder / f"{CHECKPOINT}{iteration:06d}"

    def check_model(self, objective: str) -> bool:
        """Read the best model, and note it if that is damaged."""
        try:
            read_arrays(self.checkpoint(self.best(objective)["iteration"]), MODEL_FILE)
        except Missing as error:
            # A running trial may just have replaced it.
            if (now := Trial.read(self.folder.parent, self.id)) and len(now.history) > len(self.history):
                self.history = now.history
                return self.check_model(objective)
            # A copy of the JSON files alone makes a sound table.
            if any(name.startswith((CHECKPOINT, EVENTS)) for name in self.folder.names()):
                self.note_damage(error)
            return False
        except Damaged as error:
            self.note_damage(error)
            return False
        return True

    def note_damage(self, error: Damaged) -> None:
        """In memory only. `before` is the outcome to return to once the file is restored."""
        if not self.damage:
            self.outcome = {"status": "damaged", "reason": str(error), "before": self.outcome}

    def commit(self, row: Row, objective: str) -> None:
        """Call once the row's checkpoint is written."""
        self.folder.write_json(PROGRESS, [*self.history, row])
        self.history.append(row)
        self.tidy(objective)

    def tidy(self, objective: str) -> None:
        """Of the checkpoints, keep the best and the latest."""
        rows = [self.best(objective), self.history[-1]] if self.history else []
        kept = [self.checkpoint(row["iteration"]) for row in rows]
        for name in self.folder.names():
            if (
                name.removeprefix(CHECKPOINT).isdigit()
                and name.startswith(CHECKPOINT)
                and self.folder / name not in kept
            ):
                self.folder.remove(name)

    def end(self, status: Literal["stopped", "failed"], reason: str, details: str = "") -> None:
        self.set_outcome({"status": status, "reason": reason, "details": details})

    def set_outcome(self, outcome: dict[str, Any] | None) -> None:
        self.outcome = outcome
        if outcome:
            self.folder.write_json(OUTCOME, outcome)
        else:
            self.folder.remove(OUTCOME)

    def reopen(self) -> None:
        self.set_outcome(None)
