"""Metrics by the names that people know them by."""

import math
import re
from collections.abc import Sequence

import pandas as pd

from rllib_rec.config.evaluation import METRICS
from rllib_rec.runs.queries import metrics_in

NAMES = {
    "hr": "HR",
    "dcg": "DCG",
    "full_hr": "full HR",
    "full_ndcg": "full NDCG",
    "mrr": "MRR",
}
# C0 and C1 controls but tab and newline, and the bidirectional overrides and isolates. Joiners are part of the text.
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def label(metric: str, simulated: Sequence[str] = ()) -> str:
    """`simulated` names the user models that are on."""
    if metric == "episode_return":
        return "estimated return" if "learned" in simulated else "simulated return" if simulated else "episode return"
    name, at, cutoff = metric.partition("_at_")
    return NAMES.get(name, name) + (f"@{cutoff}" if at else "")


def caveat(simulated: Sequence[str]) -> list[str]:
    rules = [name for name in simulated if name != "learned"]
    sentences = {
        "Returns are an estimate, by a user model fitted to the log.": "learned" in simulated,
        f"Returns are simulated, under {listed(rules)}: real users may differ.": bool(rules),
    }
    return [sentence for sentence, applies in sentences.items() if applies]


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def replace_control_characters(value: object) -> str:
    return CONTROL_CHARACTERS.sub(" ", str(value))


def count_decimals(*values: float, minimum: int = 3) -> int:
    """Return the decimals needed so that none of the nonzero `values` is printed as zero."""
    return max([minimum, *(-math.floor(math.log10(abs(value))) for value in values if value)])


def metric_groups(table: pd.DataFrame) -> list[list[str]]:
    """Those that every run has, then those of each further cut-off. All at once are too wide for a page."""
    groups: dict[str, list[str]] = {}
    for metric in metrics_in(table):
        if table[metric].notna().any():
            groups.setdefault("" if metric in METRICS else metric.rpartition("_")[2], []).append(metric)
    return list(groups.values())


def readable(comparison: pd.DataFrame, simulated: Sequence[str] = ()) -> list[pd.DataFrame]:
    """The table of `evaluate` for people: each figure with the distance to the farther bound of its interval."""
    tables = []
    for metrics in metric_groups(comparison):
        table = comparison[["model"]].copy()
        for metric in metrics:
            text = comparison[metric].map("{:.3f}".format)
            if f"{metric}_low" in comparison:
                distances = comparison[[f"{metric}_low", f"{metric}_high"]].sub(comparison[metric], axis=0).abs()
                text += distances.max(axis=1).map(" ±{:.3f}".format)
            table[label(metric, simulated)] = text.where(comparison[metric].notna(), "")
        tables.append(table)
    return tables
