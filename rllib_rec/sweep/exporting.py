"""`export`, which may train once more."""

from rich.console import Console
from rich.progress import track

from rllib_rec.algorithms.agent import Agent
from rllib_rec.algorithms.loop import LocalLoop
from rllib_rec.blocks import threads
from rllib_rec.config.loading import with_values
from rllib_rec.data.dataset import prepare
from rllib_rec.data.log import Log
from rllib_rec.errors import UserError
from rllib_rec.runs.folder import Folder
from rllib_rec.runs.run import Location, Run
from rllib_rec.serving.comparison import ModelComparison, compare_refit, compare_with_previous
from rllib_rec.serving.loading import write_model
from rllib_rec.serving.origins import Origin, origin_of, write_origin
from rllib_rec.serving.winners import current_agent


def export(
    location: Location, out: Location, *, trial: str | None = None, refit: bool = False, force: bool = False
) -> None:
    """Write the winner as a self-contained model. `refit` first trains its settings afresh on every row.

    Unless `force`, it rejects a model that is clearly worse than that of `--from`, or a refit than its winner.
    """
    run, folder = Run(location), Folder.at(out)
    folder.require_unused()
    chosen, log = run.winner(trial), run.log()
    origin = origin_of(run, chosen, log)
    if not force:
        _reject_if_worse(compare_with_previous(run, chosen))
    agent = _refit_agent(origin, log) if refit else current_agent(run, chosen, log)[1]
    if refit and agent.ranker and origin.agent.ranker and not force:
        _reject_if_worse(compare_refit(run, chosen, agent.ranker))
    if has_start := origin.agent.ranker is not None:
        write_origin(folder, origin)
    record = {"trial": chosen.id, "iterations": origin.iterations, "refit": refit, "has_start": has_start}
    write_model(folder, origin.config, agent, log, record)


def _reject_if_worse(comparison: ModelComparison) -> None:
    if comparison.is_clearly_worse:
        raise UserError(
            f"{comparison.describe()} Nothing was exported. To export it anyway, use --force (force=True in Python)."
        )


def _refit_agent(origin: Origin, log: Log) -> Agent:
    """No row is held out, so all that validation chooses is the winner's: lengths, `reliance` and `acting`."""
    changes = {"resources.runners": 0, "resources.learners": 0, "data.session_repeats": origin.agent.session_repeats}
    here = with_values(origin.config, changes)
    with threads(here.resources.cpus):
        loop = LocalLoop(here, prepare(log, here, through="test"))
        if (training := loop.trainer.ranking) and (ranker := origin.agent.ranker):
            training.finish_training(int(ranker.updates), float(ranker.reliance))
        elif training:  # A winner of format 1 has no ranker.
            training.finish_training(origin.iterations * training.updates, 1)
        for _ in track(range(origin.iterations), "Refitting", console=Console(stderr=True), transient=True):
            loop.iterate()
    agent = loop.trainer.served
    agent.acting.copy_(origin.agent.acting)
    return agent
