"""The report's charts, as HTML fragments."""

import html

import pandas as pd
import plotly.graph_objects as go
from markupsafe import Markup

from rllib_rec.reports.labels import replace_control_characters

COLOURS = ("31,94,168", "217,95,2", "27,158,119", "117,112,179", "231,41,138", "102,102,102")


def learning_curves(history: pd.DataFrame, metric: str, names: dict[int, str], label: str) -> Markup:
    """For each named setting, the mean over seeds inside a band from the worst seed to the best."""
    figure = go.Figure()
    for (setting, name), colour in zip(names.items(), COLOURS, strict=False):
        rows = history[history["setting"] == setting].groupby("iteration")
        steps, values = rows["env_steps"].mean().tolist(), rows[metric]
        band = {
            "x": steps + steps[::-1],
            "y": [*values.max(), *values.min()[::-1]],
            "fillcolor": f"rgba({colour},0.15)",
        }
        figure.add_scatter(**band, fill="toself", mode="none", hoverinfo="skip")
        figure.add_scatter(x=steps, y=values.mean().tolist(), name=_text(name), line_color=f"rgb({colour})")
    # The page has one legend under both charts, where long names can wrap.
    return _fragment(figure, "recommendations made in training", label, 320, showlegend=False, hoverlabel_namelength=-1)


def setting_scatter(trials: pd.DataFrame, column: str, objective: str, label: str) -> Markup:
    values = trials[column]
    numeric = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
    marker = {"color": f"rgba({COLOURS[0]},0.6)", "size": 9}
    x = values.tolist() if numeric else [_text(value) for value in values]
    figure = go.Figure(
        go.Scatter(x=x, y=trials[objective].tolist(), mode="markers", marker=marker, text=trials["trial_id"].tolist())
    )
    figure.update_xaxes(type="category" if not numeric else "log" if 0 < 20 * values.min() < values.max() else "linear")
    return _fragment(figure, column, label, 240)


def part_bars(explanation: pd.DataFrame) -> Markup:
    rows = explanation[(explanation["part"] != "critic") & (explanation["score"] != 0)].sort_values("score")
    verbs = rows["liked"].map({True: "liked ", False: "did not like "}).fillna("")
    # By number, as two items may share a title.
    ticks = {"tickvals": [*range(len(rows))], "ticktext": [*map(_text, verbs + rows["feature"].str[:40])]}
    colours = [f"rgb({COLOURS[int(score < 0)]})" for score in rows["score"]]
    bars = go.Bar(x=rows["score"].tolist(), y=ticks["tickvals"], orientation="h", marker_color=colours)
    return _fragment(go.Figure(bars).update_yaxes(ticks), "part of the gap in score", "", 280)


def _text(value: object) -> str:
    """Plotly reads some HTML in labels."""
    return html.escape(replace_control_characters(value), quote=False)


def _fragment(figure: go.Figure, x: str, y: str, height: int, **layout: object) -> Markup:
    margin = {"l": 10, "r": 10, "t": 10, "b": 10}
    figure.update_layout(template="simple_white", xaxis_title=x, yaxis_title=y, height=height, margin=margin, **layout)
    return Markup(figure.to_html(full_html=False, include_plotlyjs=False, config={"displayModeBar": False}))
