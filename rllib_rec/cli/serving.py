"""The subcommands that use a trained model."""

import sys
from typing import Annotated

import typer
from typer import Option

import rllib_rec
from rllib_rec.cli import options
from rllib_rec.cli.terminal import say, warn
from rllib_rec.errors import UserError

app = typer.Typer()


@app.command()
def recommend(
    folder: options.Model,
    user: options.User = None,
    feedback: options.Feedback = "",
    everyone: Annotated[bool, Option("--all", help="Every user's list.")] = False,
    exact: Annotated[bool, Option("--exact", help="With --all, never take the shortcut for very large jobs.")] = False,
    k: options.Count = 10,
    exclude: Annotated[list[str] | None, Option(metavar="A,B", help="Never these items. Repeatable.")] = None,
    only: Annotated[list[str] | None, Option(metavar="A,B", help="Only these items. Repeatable.")] = None,
    where: Annotated[str | None, Option(help="An SQL condition on the items' columns, such as 'price < 20'.")] = None,
    trial: options.TrialId = None,
    out: options.NewFile = None,
    format: options.Format = "table",
) -> None:
    """Recommend to a known user, a new one, or everyone."""
    from rllib_rec.cli.printing import show
    from rllib_rec.runs.output import write_tables

    if everyone and (user or feedback):
        raise UserError("--all is for every user: leave out --user and --feedback.")
    answers, filters = options.answers(feedback), (options.ids(exclude), options.ids(only), where)
    recommender = rllib_rec.load(folder, trial)
    if not everyone:
        table = recommender.recommend(user, answers, k, *filters)
        show(table, format, out)
        _say_unknown(user, **table.attrs)
    elif out:
        recommender.write_all(out, k, *filters, exact)
    else:
        tables = recommender.recommend_all(k, *filters, exact)
        write_tables(tables, sys.stdout.buffer, "json" if format == "json" else "csv")


@app.command()
def similar(
    folder: options.Model,
    item: Annotated[str, Option(help="An item of the log.")],
    k: options.Count = 10,
    trial: options.TrialId = None,
    format: options.Format = "table",
) -> None:
    """List the items most like one item."""
    from rllib_rec.cli.printing import show

    show(rllib_rec.load(folder, trial).similar(item, k), format)


@app.command()
def explain(
    folder: options.Model,
    user: options.User = None,
    feedback: options.Feedback = "",
    item: Annotated[str | None, Option(help="Default: the first recommendation.")] = None,
    versus: Annotated[str | None, Option(help="Default: the best other item.")] = None,
    above: Annotated[list[str] | None, Option(metavar="A,B", help="Explain the place after these items.")] = None,
    trial: options.TrialId = None,
    format: options.Format = "table",
) -> None:
    """Say why one item is ranked above another."""
    from rllib_rec.cli.printing import show_explanation

    recommender = rllib_rec.load(folder, trial)
    table = recommender.explain(user, options.answers(feedback), item, versus, options.ids(above) or ())
    show_explanation(table, format)
    _say_unknown(user, table.attrs["new_user"], table.attrs["unknown_items"])


@app.command()
def serve(
    folder: options.Model,
    host: Annotated[str, Option(help="Any but this machine's own needs a token in RLLIB_REC_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    explore: Annotated[str, Option(metavar="SHARE|noise", help="A share of random picks, or the trained noise.")] = "0",
    impressions: Annotated[str | None, Option(metavar="FILE.jsonl", help="Log what is shown and clicked.")] = None,
    trial: options.TrialId = None,
) -> None:
    """Answer over HTTP, and take up a new model when the folder changes."""
    rllib_rec.serve(folder, host, port, trial=trial, explore=explore, impressions=impressions)


@app.command()
def estimate(
    folder: options.Model,
    log: Annotated[str, Option(metavar="IMPRESSIONS", help="What was shown and clicked, with propensities.")],
    k: options.Count = 10,
    settings: options.Settings = None,
    against: options.Against = None,
    only: options.Baselines = None,
    trial: options.TrialId = None,
    format: options.Format = "table",
) -> None:
    """Estimate the click rate that the model would have had on logged impressions."""
    from rllib_rec.cli.printing import show

    table = rllib_rec.estimate(folder, log, k, options.changes(settings), against, trial, only)
    show(table, format)
    say("\n" + table.attrs["sentence"], format)


def _say_unknown(user: str | None, new_user: bool, unknown_items: list[str]) -> None:
    if user and new_user:
        warn(f"The log has no user {user!r}, so they were served as a new one.")
    if unknown_items:
        warn(f"Unknown items were passed over: {', '.join(unknown_items):.500}")
