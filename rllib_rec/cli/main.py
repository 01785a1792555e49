"""The `rllib-rec` command. Each subcommand calls one public function and prints its result."""

import atexit
import gc
import sys
from typing import Annotated

import typer
from typer import Argument, Option

import rllib_rec
from rllib_rec.cli import options, serving
from rllib_rec.cli.terminal import printable_lines, reopen_closed_streams, say
from rllib_rec.errors import TrialFailed, UserError

app = typer.Typer(
    help="Train a recommender with DDPG on Ray RLlib, and compare it with simple baselines.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.add_typer(serving.app)


def _configure_final_collection() -> None:
    """Skips it, unless torch's CUDA build has loaded triton, whose bindings report uncollected objects as leaks."""
    (gc.unfreeze if "triton" in sys.modules else gc.freeze)()


def main() -> None:
    reopen_closed_streams()
    # Torch and Ray make a million objects, and looking through them for garbage would take two seconds of each command.
    gc.set_threshold(200_000)
    atexit.register(_configure_final_collection)
    try:
        app(prog_name="rllib-rec")
    except (UserError, OSError, UnicodeError) as error:
        print(printable_lines(f"Error: {error}"), file=sys.stderr)
        sys.exit(1 if isinstance(error, TrialFailed) else 2)


@app.command()
def inspect(
    data: Annotated[str, Argument(help=options.DATA_HELP)] = "synthetic",
    settings: options.Settings = None,
    format: options.Format = "table",
) -> None:
    """Show what was understood of a log."""
    from rllib_rec.cli.printing import show

    row = rllib_rec.inspect(data, options.changes(settings))
    listed = row.astype(object).dropna(axis=1).melt(var_name="field").astype(str)
    show(listed if format == "table" else row, format)


@app.command()
def train(
    out: options.NewFolder,
    config: Annotated[str | None, Argument(help=options.CONFIG_HELP)] = None,
    data: options.Data = None,
    settings: options.Settings = None,
    address: options.Address = None,
    start_from: Annotated[
        str | None, Option("--from", metavar="MODEL", help="Go on from this run or model, with its settings.")
    ] = None,
    format: options.Format = "table",
) -> None:
    """Train one trial with the config's fixed values."""
    from rllib_rec.cli.printing import finish_sweep

    changes = options.changes(settings)
    table = rllib_rec.train(config, out=out, data=data, settings=changes, address=address, start_from=start_from)
    if comparison := table.attrs.get("comparison"):
        say(comparison + "\n", format)
    finish_sweep(table, out, format)


@app.command()
def sweep(
    config: Annotated[str, Argument(help=options.CONFIG_HELP)],
    out: options.NewFolder,
    data: options.Data = None,
    settings: options.Settings = None,
    address: options.Address = None,
    format: options.Format = "table",
) -> None:
    """Search the config's settings with Ray Tune."""
    from rllib_rec.cli.printing import finish_sweep

    table = rllib_rec.run_sweep(config, out=out, data=data, settings=options.changes(settings), address=address)
    finish_sweep(table, out, format)


@app.command()
def resume(
    folder: options.RunFolder,
    address: options.Address = None,
    iterations: Annotated[int | None, Option(help="Raise each trial's total to this many.")] = None,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Try failed trials again.")] = False,
    format: options.Format = "table",
) -> None:
    """Finish an interrupted run, or train a finished one for longer."""
    from rllib_rec.cli.printing import finish_sweep

    table = rllib_rec.resume(folder, address=address, iterations=iterations, retry_failed=retry_failed)
    finish_sweep(table, folder, format)


@app.command()
def trials(
    folders: Annotated[list[str], Argument(metavar="DIR...", help="One run or several.")],
    where: Annotated[str | None, Option(help="An SQL condition, such as 'sigma > 0.2'.")] = None,
    sort: Annotated[str | None, Option(help="A column, optionally followed by asc or desc.")] = None,
    top: Annotated[int | None, Option(help="Keep the first rows only.")] = None,
    group_by: Annotated[list[str] | None, Option(help="Mean and spread for each value. Repeatable.")] = None,
    sql: Annotated[str | None, Option(help="A query of the tables trials and history.")] = None,
    effects: Annotated[bool, Option("--effects", help="A row for each searched key: did it matter?")] = False,
    out: options.NewFile = None,
    format: options.Format = "table",
) -> None:
    """List, filter, group or query the trials."""
    from rllib_rec.cli.printing import show, show_effects, show_trials

    table = rllib_rec.trials(
        *folders, where=where, sort=sort, top=top, group_by=group_by or (), sql=sql, effects=effects
    )
    (show_effects if effects else show if sql else show_trials)(table, format, out)


@app.command()
def evaluate(
    folder: options.RunFolder,
    trial: options.TrialId = None,
    only: options.Baselines = None,
    against: options.Against = None,
    address: Annotated[
        str | None, Option(help="Tune the baselines side by side on Ray: a head's HOST:PORT, auto or local.")
    ] = None,
    format: options.Format = "table",
) -> None:
    """Test the winner beside tuned baselines."""
    from rllib_rec.cli.printing import show_comparison
    from rllib_rec.runs.run import Run

    run = Run(folder)
    chosen = run.winner(trial)
    table = rllib_rec.evaluate(folder, chosen.id, only, against, address)
    show_comparison(table, format, run.config_of(chosen).env.simulated)


@app.command()
def report(
    folder: options.RunFolder,
    out: Annotated[str | None, Option(help="Default: report.html in the run folder.")] = None,
    against: options.Against = None,
) -> None:
    """Write one HTML page that works offline."""
    say(str(rllib_rec.report(folder, out, against)))


@app.command()
def export(
    folder: options.RunFolder,
    out: options.NewFolder,
    trial: options.TrialId = None,
    refit: Annotated[bool, Option("--refit", help="First train the winner's settings on every row.")] = False,
    force: Annotated[bool, Option("--force", help="Export it even if it is clearly worse than before.")] = False,
) -> None:
    """Write the winner as a model that needs neither Ray nor the log."""
    rllib_rec.export(folder, out, trial=trial, refit=refit, force=force)
    say(out)


@app.command("settings")
def list_settings() -> None:
    """List every setting with its default, as Markdown."""
    from rllib_rec.cli.reference import reference

    print(reference(), end="")
