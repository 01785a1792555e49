"""The search, and what each trial may use."""

from typing import Literal, Self

from pydantic import Field, model_validator

from rllib_rec.config.evaluation import Metric
from rllib_rec.config.section import Section


class Sweep(Section):
    objective: Metric = "hr_at_10"
    """The validation figure that picks checkpoints and the winner."""
    searcher: Literal["grid", "random", "optuna"] = "grid"
    """`grid` tries every combination of the lists in `search`; the others draw `sweep.trials` settings."""
    trials: int | None = Field(None, ge=1, le=100_000)
    """Most settings to try; of a grid, a balanced sample. Unset: the whole grid, or 16."""
    seeds: int = Field(1, ge=1, le=1000)
    """Trials for each setting, with seeds counting up from `seed`."""
    scheduler: Literal["none", "asha", "pbt"] = "none"
    """`asha` stops weak trials early; `pbt` replaces them by changed copies of strong ones."""
    interval: int = Field(2, ge=1)
    """Iterations before ASHA first judges a trial, or between rounds of PBT."""
    concurrency: int | None = Field(None, ge=1)
    """Most trials at once. Unset: as many as the CPUs allow and, without `--address`, the memory."""
    max_seconds: float | None = Field(None, gt=0)
    """Stop after this long. `resume` goes on for as long again."""
    callbacks: list[str] = []
    """Your own Tune callbacks, as `module:Class`."""


class Resources(Section):
    cpus: int = Field(1, ge=1)
    """CPUs, and so threads, for each trial's main process."""
    gpus: float = Field(0, ge=0, le=1)
    """Share of a GPU for each process of a trial."""
    runners: int = Field(0, ge=0)
    """Remote runners for each trial, of one CPU each. 0 samples in the main process."""
    learners: int = Field(0, ge=0)
    """Remote learners for each trial, of one CPU each. 0 learns in the main process."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where the model, the episodes and evaluation run. `cuda` needs `resources.gpus`."""


class Range(Section):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("a range needs low < high, and low > 0 with log")
        return self
