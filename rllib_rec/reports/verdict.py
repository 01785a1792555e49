"""What the table of `evaluate` amounts to, in words that claim no more than its intervals allow."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Literal, NamedTuple

import pandas as pd

from rllib_rec.reports.labels import caveat, count_decimals, label, listed
from rllib_rec.runs.queries import metrics_in

RIVALS = {"supervised": "the ranker alone", "fixed_weights": "fixed weights", "against": "the lists given"}
LEVEL_WITHIN = 0.02
"""Two models are level if the whole interval of their difference is within this share of the rival's figure."""


class Lead(NamedTuple):
    """The policy's figure less a rival's, with its 95% interval."""

    rival: float
    value: float
    low: float
    high: float

    def standing(self) -> Literal["beats", "loses to", "is level with"] | None:
        if self.low > 0:
            return "beats"
        if self.high < 0:
            return "loses to"
        return "is level with" if max(-self.low, self.high) <= LEVEL_WITHIN * abs(self.rival) else None

    def __str__(self) -> str:
        digits = count_decimals(self.low, self.high, minimum=4 if max(-self.low, self.high) < 0.01 else 3)
        return (
            f"{self.rival + self.value:.{digits}f} against {self.rival:.{digits}f} "
            f"(difference {self.value:+.{digits}f}, 95% interval {self.low:+.{digits}f} to {self.high:+.{digits}f})"
        )


def verdict(comparison: pd.DataFrame, metric: str, simulated: Sequence[str] = ()) -> str:
    """A sentence a line: the policy against the baselines, what RL added, and where the policy loses."""
    rows = comparison.set_index("model")
    metric = metric if f"{metric}_low" in rows else "hr_at_10"
    name, baselines = label(metric, simulated), len(rows[metric].dropna().drop(["policy", *RIVALS], errors="ignore"))
    lead = _lead(rows, metric, "diff")
    # The paired interval is narrower than the unpaired comparison with random, and overrules it.
    has_no_winner = _random_is_as_good(rows, metric) and not (lead and lead.standing() in ("beats", "loses to"))
    if has_no_winner:
        headline = f"No winner: on test {name}, no model is clearly better than random."
    elif lead:
        best = rows.loc["policy", f"{metric}_versus"]
        if comparison.attrs.get("all_baselines", True):
            best = f"the best baseline, {best},"
        elif baselines > 1:
            best = f"{best}, the best of the {baselines} that were run,"
        headline = _compared(lead, best, name)
    else:
        headline = f"The policy has test {name} {rows.loc['policy', metric]:.3f}; no baseline was run."
    rivals = [] if has_no_winner else _against_rivals(rows, metric, simulated)
    # The first line names the strongest rival.
    fixed = _lead(rows, metric, "over_fixed_weights")
    if rivals and fixed and lead and fixed.rival > lead.rival:
        stronger = _compared(fixed, RIVALS["fixed_weights"], name)
        headline, rivals = stronger, [headline if each == stronger else each for each in rivals]
    finding = [comparison.attrs["finding"]] if "finding" in comparison.attrs else []
    return "\n".join([headline, *finding, *rivals, *_losses(rows, metric, simulated), *caveat(simulated)])


def _widening(chances: int) -> float:
    """Bonferroni's, of a 95% interval."""
    return NormalDist().inv_cdf(0.025 / max(chances, 1)) / NormalDist().inv_cdf(0.025)


def _lead(rows: pd.DataFrame, metric: str, kind: str) -> Lead | None:
    policy, column = rows.loc["policy"], f"{metric}_{kind}"
    if pd.isna(value := policy.get(column)):
        return None
    return Lead(policy[metric] - value, value, policy[f"{column}_low"], policy[f"{column}_high"])


def _random_is_as_good(rows: pd.DataFrame, metric: str) -> bool:
    figures = rows[metric].dropna()
    if "random" not in figures:
        return False
    best = figures.idxmax()
    margins = figures[best] - rows[f"{metric}_low"][best], rows[f"{metric}_high"]["random"] - figures["random"]
    return figures[best] - figures["random"] <= _widening(len(figures)) * math.hypot(*margins)


def _compared(lead: Lead, rival: str, name: str) -> str:
    if standing := lead.standing():
        return f"The policy {standing} {rival} on test {name}: {lead}."
    return f"The test cannot tell the policy from {rival} on {name}: {lead}."


def _against_rivals(rows: pd.DataFrame, objective: str, simulated: Sequence[str]) -> list[str]:
    sentences = []
    for model, rival in RIVALS.items():
        # Another system's lists cannot play an episode or rank sampled items.
        metric = objective if _lead(rows, objective, f"over_{model}") else "full_ndcg_at_10"
        if not (lead := _lead(rows, metric, f"over_{model}")):
            continue
        name = label(metric, simulated)
        if model != "supervised":
            sentences.append(_compared(lead, rival, name))
            continue
        finding = {
            "beats": f"RL improved on {rival}",
            "loses to": f"RL did worse than {rival}",
            "is level with": f"RL added nothing of note to {rival}",
            None: f"The test cannot tell whether RL added anything to {rival}",
        }[lead.standing()]
        sentences.append(f"{finding}, in {name}: {lead}.")
    return sentences


def _losses(rows: pd.DataFrame, objective: str, simulated: Sequence[str]) -> list[str]:
    others = [metric for metric in metrics_in(rows) if metric != objective]
    lost: dict[str, list[str]] = {}
    for metric in others:
        rivals = {"diff": rows.loc["policy"].get(f"{metric}_versus")} | {f"over_{k}": v for k, v in RIVALS.items()}
        for kind, rival in rivals.items():
            lead = _lead(rows, metric, kind)
            # A loss is selected from all the other metrics, so it must hold at a stricter level.
            if lead and lead.value + _widening(len(others)) * (lead.high - lead.value) < 0:
                digits = count_decimals(lead.value)
                figures = f"{lead.rival + lead.value:.{digits}f} against {lead.rival:.{digits}f}"
                lost.setdefault(rival, []).append(f"{label(metric, simulated)} ({figures})")
    return [f"The policy loses to {rival} on {listed(metrics)}." for rival, metrics in lost.items()]
