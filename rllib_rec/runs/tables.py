"""The tables of trials and of their histories."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from rllib_rec.config.evaluation import METRICS
from rllib_rec.config.loading import FIELDS, value_of
from rllib_rec.errors import UserError
from rllib_rec.runs.liveness import live_driver
from rllib_rec.runs.queries import column_name, grouped, metrics_in, query, sorted_by
from rllib_rec.runs.run import Location, Run
from rllib_rec.runs.scores import ties
from rllib_rec.runs.trial import Row, Trial

ALWAYS_SHOWN = ("noise.sigma", "noise.theta", "ddpg.tau", "seed")
COUNTERS = ("iteration", "env_steps", "updates", "seconds")


def trials(
    *locations: Location,
    where: str | None = None,
    group_by: str | Sequence[str] = (),
    sort: str | None = None,
    top: int | None = None,
    sql: str | None = None,
    effects: bool = False,
) -> pd.DataFrame:
    """One row a trial, with the validation figures of its best checkpoint, best first.

    `sql` may read the tables `trials` and `history`; the other arguments then apply to its result, in the
    order given here. `sort` puts figures highest first and all else lowest first; `"tau desc"` overrides that.
    With `effects`, the table is instead a row for each searched key: did it matter?
    """
    runs = _read(locations)
    objective = runs[0][0].config.sweep.objective
    if effects and (len(runs) > 1 or where or group_by or sql):
        raise UserError("--effects is about the whole of one run: leave out other runs, --where, --group-by and --sql.")
    table = _effects_table(*runs[0]) if effects else _trial_table(runs)
    if sql:
        table = query(sql, trials=table, **({"history": _history_table(runs)} if "history" in sql.lower() else {}))
    if where:
        table = query(f"SELECT * FROM trials WHERE {where}", trials=table)
    if group_by:
        names = [group_by] if isinstance(group_by, str) else group_by
        table = grouped(table, [name for text in names for name in text.split(",")])
    if sort or not (sql or effects):
        table = sorted_by(table, sort or objective)
    if top is not None and top < 1:
        raise UserError(f"--top is {top}: ask for at least one row.")
    searched = [column_name(key) for key in runs[0][0].config.search if key != "seed"]
    table.attrs = {"objective": objective, "searched": searched}
    return table.iloc[:top].reset_index(drop=True)


def history(*locations: Location) -> pd.DataFrame:
    """One row for each iteration of each trial."""
    return _history_table(_read(locations))


Runs = list[tuple[Run, list[Trial]]]


def _read(locations: Sequence[Location]) -> Runs:
    if not locations:
        raise UserError("Give at least one run folder.")
    return [(run, run.trials()) for run in map(Run, locations)]


def _effects_table(run: Run, found: list[Trial]) -> pd.DataFrame:
    # statsmodels takes seconds to import.
    from rllib_rec.runs.effects import effects

    return effects(run, found)


def _winner(run: Run, found: list[Trial]) -> Trial | None:
    try:
        return run.winner(trials=found)
    except UserError:
        return None


def _labels(runs: Runs, run: Run) -> tuple[Row, dict[str, Any]]:
    """What tells this run's rows from another's, and its fixed value of each key that gets a column."""
    first = runs[0][0].config
    differing = [
        key
        for key in FIELDS
        if key != "search" and any(value_of(other.config, key) != value_of(first, key) for other, _ in runs)
    ]
    keys = [*ALWAYS_SHOWN, *(key for other, _ in runs for key in other.config.search), *differing]
    return {"run": str(run.folder)} if len(runs) > 1 else {}, {key: value_of(run.config, key) for key in keys}


def _settings(fixed: dict[str, Any], values: dict[str, Any]) -> Row:
    return {
        column_name(key): str(list(value)) if isinstance(value, list | tuple) else value
        for key, value in (fixed | values).items()
    }


def _trial_table(runs: Runs) -> pd.DataFrame:
    rows, columns = [], dict[str, None]()
    for run, found in runs:
        (label, fixed), alive = _labels(runs, run), live_driver(run.folder) is not None
        winner = _winner(run, found)
        tied = ties(run, found, winner) if winner else {}
        metrics = metrics_in(dict.fromkeys([*METRICS, *(name for t in found for row in t.history[:1] for name in row)]))
        leading = [*label, "trial_id", "status", *map(column_name, fixed)]
        columns |= dict.fromkeys(
            [*leading, *COUNTERS, "best_iteration", *metrics, "setting", "winner", "tied", "reason"]
        )
        for trial in found:
            best, latest = trial.best(run.config.sweep.objective), trial.history[-1] if trial.history else {}
            rows.append(
                label
                | {"trial_id": trial.id, "status": run.status(trial, alive)}
                | _settings(fixed, best.get("values", trial.planned))
                | {name: latest.get(name, 0) for name in COUNTERS}
                | {"best_iteration": best.get("iteration", 0)}
                | {name: best.get(name, float("nan")) for name in metrics}
                | {"setting": trial.setting, "winner": trial is winner, "tied": tied.get(trial.setting)}
                | {"reason": trial.outcome["reason"] if trial.outcome else None}
            )
    types = {"reason": "str", "trial_id": "str", "status": "str", "tied": "boolean"}
    table = pd.DataFrame(rows, columns=list(columns))
    # A key such as data.like_above takes numbers and words, and a stored column holds one type.
    mixed = [name for name in table if pd.api.types.infer_dtype(table[name]) in ("mixed", "mixed-integer")]
    return table.astype(dict.fromkeys(mixed, "str") | types)


def _history_table(runs: Runs) -> pd.DataFrame:
    rows = []
    for run, found in runs:
        label, fixed = _labels(runs, run)
        for trial in found:
            values, leading = None, {}
            for row in trial.history:
                if row["values"] != values:
                    values = row["values"]
                    leading = label | {"trial_id": trial.id, "setting": trial.setting} | _settings(fixed, values)
                rows.append(leading | row)
    if not rows:
        return pd.DataFrame(columns=["trial_id", *COUNTERS, *METRICS])
    return pd.DataFrame(rows).drop(columns="values")
