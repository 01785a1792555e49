"""Tables go to standard output. Words go there too, unless a program is to read it."""

import shlex
import sys

import pandas as pd

from rllib_rec.cli.terminal import printable, say
from rllib_rec.reports import advice
from rllib_rec.reports.labels import readable
from rllib_rec.reports.verdict import verdict
from rllib_rec.runs.output import cell_text, convert_to_arrow, save_tables, write_tables
from rllib_rec.sweep.streams import tolerate_broken_pipes

# A person at a terminal is shown these of a trial only on request, with --format or --sql.
DETAILS = (
    "env_steps",
    "updates",
    "best_iteration",
    "full_hr_at_10",
    "recall_at_10",
    "mrr_at_10",
    "coverage",
    "setting",
    "tied",
)


def show(table: pd.DataFrame, format: str, out: str | None = None) -> None:
    if out:
        save_tables([convert_to_arrow(table)], out)
    elif format == "table":
        print(_align_columns(table))
    else:
        write_tables([convert_to_arrow(table)], sys.stdout.buffer, format)
    # Typer exits quietly on a broken pipe here, where the flush at exit would print a traceback.
    sys.stdout.flush()


def _align_columns(table: pd.DataFrame) -> str:
    columns = []
    for name, values in table.items():
        cells = [printable(cell) for cell in (str(name), *(cell_text(value, str(name)) for value in values))]
        align = str.rjust if pd.api.types.is_numeric_dtype(values) else str.ljust
        width = max(map(len, cells))
        columns.append([align(cell, width) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def show_trials(table: pd.DataFrame, format: str, out: str | None = None) -> None:
    if format == "table" and not out and {"trial_id", "status", "winner", "tied"} <= set(table) and len(table):
        hidden = [name for name in DETAILS if name != table.attrs.get("objective")]
        table = (
            table.assign(winner=advice.standings(table)).drop(columns=hidden, errors="ignore").dropna(axis=1, how="all")
        )
    show(table, format, out)


def show_effects(table: pd.DataFrame, format: str, out: str | None = None) -> None:
    if format == "table" and not out:
        table = table.round(4).assign(matters=table["matters"].map({True: "yes", False: "no"}).fillna("cannot tell"))
    show(table, format, out)


def show_comparison(table: pd.DataFrame, format: str, simulated: list[str]) -> None:
    main, *further = readable(table, simulated)
    for part in [main.assign(note=table["note"]), *further] if format == "table" else [table]:
        show(part, format)
        say("", format)
    say(verdict(table, table.attrs["objective"], simulated), format)


def show_explanation(table: pd.DataFrame, format: str) -> None:
    """A person is shown the parts of the gap in score and, where the plan is one, the critic's view of that."""
    critic = table["part"] == "critic"
    if format != "table":
        show(table, format)
    else:
        show(table.loc[~critic, ["part", "feature", "liked", "score", "score_gap"]], format)
        if critic.any() and table.loc[table["part"] == "plan", "score"].any():
            say("")
            show(table.loc[critic, ["feature", "difference", "contribution", "minimal", "value_gap"]], format)
    say("\n" + table.attrs["sentence"], format)


@tolerate_broken_pipes()
def finish_sweep(table: pd.DataFrame, folder: str, format: str) -> None:
    """Print the trials and what to do next. Exits with 1 if any failed."""
    show_trials(table, format)
    if sentences := advice.choice(table):
        say("\n" + " ".join(sentences), format)
    folder, counts = shlex.quote(folder), table["status"].value_counts()
    commands = [f"resume {folder}"] if "interrupted" in counts and "running" not in counts else []
    commands += [f"trials {folder}" + " --effects" * bool(table.attrs["searched"])]
    if table["winner"].any():
        commands += [f"{command} {folder}" for command in ("evaluate", "report", "recommend")]
    say("\nNext:\n" + "\n".join(f"  rllib-rec {command}" for command in commands), format)
    if lost := counts.get("failed", 0) + counts.get("damaged", 0):
        sys.exit(
            f"{lost} of {len(table)} trials failed, for the reasons in the table. "
            f"To try them again: rllib-rec resume {folder} --retry-failed"
        )
