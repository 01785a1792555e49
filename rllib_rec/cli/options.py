"""Arguments that several commands share."""

import csv
from typing import Annotated, Any, Literal

from typer import Argument, Option

from rllib_rec.errors import UserError

DATA_HELP = "A file, a MovieLens folder or zip, or synthetic, ml-100k or ml-1m."
CONFIG_HELP = (
    "A YAML file, or a preset: default, quickstart, ml1m, next_item, new_users, fatigue, boredom, discovery, "
    "sessions, drr_ou or pbt."
)

RunFolder = Annotated[str, Argument(metavar="DIR", help="The --out of train or sweep.")]
Model = Annotated[str, Argument(metavar="DIR", help="The --out of train, sweep or export.")]
Data = Annotated[str | None, Option(help=DATA_HELP)]
NewFolder = Annotated[str, Option(help="A new folder, or an s3:// URI.")]
NewFile = Annotated[str | None, Option(help="Write a new .csv, .json or .parquet file instead of printing.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")]
Address = Annotated[str | None, Option(help="A Ray cluster: HOST:6379 or auto; http://HOST:8265 submits a job.")]
Format = Annotated[Literal["table", "csv", "json"], Option(case_sensitive=False, help="How to print the table.")]
TrialId = Annotated[str | None, Option(help="Use this trial rather than the winner.")]
Count = Annotated[int, Option("-k", min=1, help="Items in a list.")]
Baselines = Annotated[list[str] | None, Option(help="Run only this baseline. Repeatable.")]
Against = Annotated[str | None, Option(metavar="LISTS", help="Another system's user, rank and item.")]
User = Annotated[str | None, Option(help="An unknown user is served as a new one.")]
Feedback = Annotated[str, Option(help="Answers, oldest first: 1193=1,661=0 is a like and then a miss.")]

ANSWERS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def changes(assignments: list[str] | None) -> dict[str, Any]:
    from rllib_rec.config.loading import parse_changes

    return parse_changes(assignments or [])


def ids(given: list[str] | None) -> list[str] | None:
    """An id with a comma is quoted, as in CSV."""
    return None if given is None else [each for row in csv.reader(given, skipinitialspace=True) for each in row if each]


def answers(feedback: str) -> list[tuple[str, bool]]:
    pairs = [part.rpartition("=") for part in feedback.split(",") if part.strip()]
    for item, equals, answer in pairs:
        if not item or answer.strip().lower() not in ANSWERS:
            raise UserError(
                f"Cannot read the feedback {item}{equals}{answer}: write ITEM=1 for a like, ITEM=0 for a miss."
            )
    return [(item.strip(), ANSWERS[answer.strip().lower()]) for item, _, answer in pairs]
