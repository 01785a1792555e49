"""Lay out the report."""

from pathlib import Path
from typing import NamedTuple

import jinja2
import pandas as pd
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from rllib_rec.reports import advice, charts
from rllib_rec.reports.labels import label, metric_groups, readable, replace_control_characters
from rllib_rec.reports.verdict import verdict
from rllib_rec.runs import tables
from rllib_rec.runs.output import cell_text
from rllib_rec.runs.queries import metrics_in
from rllib_rec.runs.run import Run

SIGNATURE = '<!doctype html><meta name="generator" content="rllib-rec">'
CHIEF_METRICS = ("hr_at_10", "dcg_at_10", "full_ndcg_at_10", "episode_return")


class Sample(NamedTuple):
    user: str
    liked: pd.DataFrame
    recommended: pd.DataFrame


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE.encode()


def render(
    run: Run, comparison: pd.DataFrame, reading: str, samples: list[Sample], explanation: pd.DataFrame | None
) -> str:
    trials, history = tables.trials(run.folder), tables.history(run.folder)
    effects = tables.trials(run.folder, effects=True)
    config = run.config_of(run.trial(trials["trial_id"][trials["winner"]].iloc[0]))
    objective, simulated = config.sweep.objective, config.env.simulated
    axis = f"validation {label(objective, simulated)}"
    scored = trials[(trials["status"] != "failed") & trials[objective].notna()]
    varied = [column for column in trials.attrs["searched"] if scored[column].nunique(dropna=False) > 1]
    leaders = scored.groupby("setting")[objective].mean().nlargest(len(charts.COLOURS)).index
    first = scored.drop_duplicates("setting").set_index("setting")
    names = {setting: advice.described(first.loc[setting], varied) or "policy" for setting in leaders}
    headline, *standing = verdict(comparison, objective, simulated).split("\n")
    loader = jinja2.PackageLoader("rllib_rec.reports", ".")
    templates = jinja2.Environment(loader=loader, autoescape=True, finalize=_sanitize_value)
    return SIGNATURE + templates.get_template("page.html").render(
        name=run.folder.path.rpartition("/")[2],
        data=Path(config.data.source).name,
        config=config,
        plotly=Markup(get_plotlyjs()),
        cell_text=cell_text,
        headline=headline,
        standing=standing,
        advice=advice.choice(trials) + advice.findings(effects, axis),
        reading=reading,
        comparisons=readable(comparison, simulated),
        notes=comparison.set_index("model")["note"].to_dict(),
        curves=charts.learning_curves(history, objective, names, axis),
        user_curves=charts.learning_curves(history, "user_hr_at_10", names, "HR@10 of the tracked user"),
        legend=dict(zip(charts.COLOURS, names.values(), strict=False)),
        scatters={column: charts.setting_scatter(scored, column, objective, axis) for column in varied},
        trials=_trial_tables(trials, varied, simulated),
        reasons=trials.groupby("reason")["trial_id"].agg(", ".join).to_dict(),
        samples=samples,
        sentence=None if explanation is None else explanation.attrs["sentence"],
        bars=None if explanation is None else charts.part_bars(explanation),
    )


def _sanitize_value(value: object) -> str:
    """Autoescaping leaves control characters, which would act on a terminal that prints the file."""
    return value if isinstance(value, Markup) else replace_control_characters(value)


def _trial_tables(trials: pd.DataFrame, varied: list[str], simulated: list[str]) -> list[pd.DataFrame]:
    """The chief figures beside the settings, and then tables of the other figures."""
    standing = advice.standings(trials)
    unfinished = trials["status"].where(trials["status"] != "finished", "")
    shown = trials.assign(trial=trials["trial_id"], standing=(standing + " " + unfinished).str.strip())
    chief = list(dict.fromkeys([trials.attrs["objective"], *CHIEF_METRICS]))
    further = [[metric for metric in group if metric not in chief] for group in metric_groups(trials)]
    layouts = [["trial", "standing", *chief, *varied, "seed"], *(["trial", *group] for group in further if group)]
    labels = {metric: label(metric, simulated) for metric in metrics_in(trials)}
    text = {metric: trials[metric].map("{:.4f}".format, na_action="ignore") for metric in labels}
    return [shown.assign(**text)[columns].rename(columns=labels) for columns in layouts]
