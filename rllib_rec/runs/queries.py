"""Filter, group and sort a table, by the names that users call its columns."""

import re
from collections.abc import Iterable

import pandas as pd

from rllib_rec.config.evaluation import METRICS
from rllib_rec.config.loading import FIELDS
from rllib_rec.errors import UserError

SHORT_NAMES = {"noise.sigma": "sigma", "noise.theta": "theta", "ddpg.tau": "tau", "ddpg.gamma": "gamma"}


def column_name(key: str) -> str:
    return SHORT_NAMES.get(key, key.replace(".", "_"))


def is_metric(column: str) -> bool:
    """`evaluation.k` adds those at 10 again at other cut-offs."""
    return re.sub(r"_at_\d+$", "_at_10", column) in METRICS


def metrics_in(columns: Iterable[str]) -> list[str]:
    """Those that every run has, and then the rest."""
    found = [column for column in columns if is_metric(column)]
    return [name for name in METRICS if name in found] + [name for name in found if name not in METRICS]


def query(sql: str, **tables: pd.DataFrame) -> pd.DataFrame:
    import duckdb

    # Without external access a query can neither touch files nor fetch extensions.
    with duckdb.connect(config={"enable_external_access": False}) as connection:
        for name, table in tables.items():
            connection.register(name, table)
        try:
            if not connection.extract_statements(sql):
                raise UserError("The query has no statement: write one such as `select * from trials`.")
            return connection.execute(sql).df()
        except duckdb.Error as error:
            cause = str(error).splitlines()[0]
            raise UserError(f"The query failed: {cause}\nColumns of trials: {', '.join(tables['trials'])}.") from None


def _column(table: pd.DataFrame, name: str) -> str:
    name = name.strip()
    wanted = column_name(name) if name in FIELDS else name
    for column in table:
        if column.lower() == wanted.lower():
            return column
    raise UserError(f"There is no column {name}. Choose from {', '.join(table)}.")


def _key(table: pd.DataFrame, name: str) -> str:
    column = _column(table, name)
    if not table[column].map(pd.api.types.is_scalar).all():
        raise UserError(f"Cannot sort or group by {column}, which holds lists: cast it to text in --sql.")
    return column


def grouped(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The mean and standard deviation of each figure over the finished trials. The others are only counted."""
    keys = list(dict.fromkeys(_key(table, name) for name in names))
    figures = [name for name in metrics_in(table) if name not in keys]
    status = table["status"] if "status" in table else pd.Series("finished", table.index)
    counted = {name: status == name for name in ("finished", "stopped", "failed")}
    # Grouping by status keeps them apart already.
    averaged = counted["finished"] | ("status" in keys)
    table = table.assign(**counted, **{name: table[name].where(averaged) for name in figures})
    summaries = {"trials": ("finished", "size")} | {name: (name, "sum") for name in counted}
    for name in figures:
        summaries |= {name: (name, "mean"), f"{name}_std": (name, "std")}
    return table.groupby(keys, dropna=False).agg(**summaries).reset_index()


def sorted_by(table: pd.DataFrame, sort: str) -> pd.DataFrame:
    name, _, direction = sort.strip().partition(" ")
    column, direction = _key(table, name), direction.strip().lower()
    if direction not in ("", "asc", "desc"):
        raise UserError(f"Cannot sort by {sort!r}: give one column, then optionally asc or desc.")
    ascending = direction == "asc" if direction else not (is_metric(column) or column == "effect")
    return table.sort_values(column, ascending=ascending, kind="stable")
