"""Which column is which: by the settings, else by usual names or by order, else by what it holds."""

from collections.abc import Callable

from rllib_rec.config.data import Columns, Data
from rllib_rec.data.read.column_sample import ColumnSample
from rllib_rec.data.read.names import Roles, plain
from rllib_rec.data.read.table import Positions, Table, present, tidy_text
from rllib_rec.data.read.values import is_time, without_missing
from rllib_rec.errors import UserError


def log_positions(table: Table, settings: Data, roles: Roles) -> Positions:
    """The value changes the reward, so it is only a column that the user names or that is called just that."""
    positions = {
        role: _chosen_column(table, roles, role)
        for role, choice in roles.chosen.items()
        if role == "item" or choice.lower() != "none"
    }
    # A column such as revenue may say whether a row is a like, what it is worth and whether it is a return.
    amounts = {column for role, column in positions.items() if role in ("rating", "value", "quantity")}
    alone = [*amounts, *(column for role, column in positions.items() if role not in ("rating", "value", "quantity"))]
    if len(set(alone)) < len(alone):
        raise UserError(f"data.columns gives one column of {table.name} two roles. Give each its own.")
    if settings.propensity is not None and "propensity" in positions:
        raise UserError("Both data.propensity and data.columns.propensity are set. Keep one.")
    return _ColumnSelector(table, settings, roles, positions).select_columns()


class _ColumnSelector:
    """Assigns columns to the roles that `data.columns` leaves unset."""

    def __init__(self, table: Table, settings: Data, roles: Roles, positions: Positions) -> None:
        self.table, self.settings, self.roles, self.positions = table, settings, roles, positions
        self.samples = [
            ColumnSample(table.label(index), values, roles.legacy) for index, values in enumerate(table.sample)
        ]
        self.empty_columns = [] if roles.legacy else self.find_empty_columns()
        self.fixed_roles = set(roles.chosen)
        if settings.propensity is not None:
            self.fixed_roles.add("propensity")
        if settings.like_events and not isinstance(settings.like_above, float):
            self.fixed_roles.add("rating")

    def select_columns(self) -> Positions:
        for role in (
            "user",
            "item",
            "time",
            "event",
            "rating",
            "session",
            "position",
            "propensity",
            "value",
            "returned",
        ):
            self.assign_role(role, self.find_column)
        if self.positions.keys().isdisjoint(("user", "item")) and "user" not in self.fixed_roles:
            raise _ask(self.table, "user", "has no user column with a usual name")
        self.assign_role("item", self.find_id_column)
        self.assign_role("user", self.find_id_column)
        if not self.has_several_events():
            self.assign_role("rating", self.reject_unnamed_rating)
        if "time" in self.positions and self.match_names("time_of_day"):
            self.assign_role("time_of_day", self.find_clock_column)
        elif "time" not in self.positions and "time_of_day" in self.positions:
            raise _ask(self.table, "time", "has no dates for data.columns.time_of_day")
        self.assign_role("anonymous_user", lambda role: next(iter(self.match_names(role)), None))
        all_columns = list(range(len(self.samples)))
        self.assign_role("quantity", lambda role: next(iter(self.match_names(role, all_columns)), None))
        return self.positions

    def assign_role(self, role: str, find: Callable[[str], int | None]) -> None:
        if role not in self.fixed_roles and role not in self.positions and (column := find(role)) is not None:
            self.positions[role] = column

    def get_free_columns(self, predicate: Callable[[ColumnSample], bool] = lambda sample: True) -> list[int]:
        excluded = {*self.positions.values(), *self.empty_columns}
        return [column for column, sample in enumerate(self.samples) if column not in excluded and predicate(sample)]

    def match_names(self, role: str, columns: list[int] | None = None) -> list[int]:
        columns = self.get_free_columns() if columns is None else columns
        return [columns[index] for index in self.roles.matches(role, [self.table.label(column) for column in columns])]

    def find_empty_columns(self) -> list[int]:
        """A column with a usual name and an empty sample may have values further down, so it is read."""
        columns = [
            column
            for column, sample in enumerate(self.samples)
            if not sample.values and any(self.match_names(role, [column]) for role in Columns.model_fields)
        ]
        if not columns or not any(self.table.sample):
            return []
        arrays = map(without_missing, map(tidy_text, self.table.read(columns)))
        return [column for column, values in zip(columns, arrays, strict=True) if not present(values).any()]

    def has_several_events(self) -> bool:
        """Whether there is an event column that can tell likes from other rows."""
        column = self.positions.get("event")
        return column is not None and (self.roles.legacy or len(set(self.samples[column].values)) != 1)

    def find_column(self, role: str) -> int | None:
        if self.table.header:
            column = self.find_by_name(role)
        else:
            column = _by_order(self.table, self.roles, role, self.get_free_columns())
        if column is None and (role == "event" or (role == "time" and self.table.header)):
            predicate = ColumnSample.holds_times if role == "time" else ColumnSample.holds_events
            column = _only(self.table, role, self.get_free_columns(predicate))
        if column is None and (
            role in ("user", "item", "time") or (role == "rating" and "event" not in self.positions)
        ):
            if empty := self.match_names(role, self.empty_columns):
                raise _ask(self.table, role, f"has no values in its column {self.table.label(empty[0])}")
            parts = self.get_free_columns(lambda sample: sample.field_name != "timems") if role == "time" else []
            if parts := self.match_names(role, parts):
                raise _ask(self.table, role, f"has no column of whole dates: {self.table.label(parts[0])} is a part")
        return column

    def find_by_name(self, role: str) -> int | None:
        columns = self.match_names(role, self.get_free_columns(lambda sample: not self.is_misnamed(role, sample)))
        if role == "value":
            columns = self.get_free_columns(lambda sample: plain(sample.label) == "value")[-1:]
        if role in ("position", "propensity", "value"):
            columns = [column for column in columns if self.samples[column].holds_numbers()]
        return _only(self.table, role, columns)

    def is_misnamed(self, role: str, sample: ColumnSample) -> bool:
        """Whether a usual name for `role` means something else in this table."""
        match role, sample.field_name:
            case _ if self.roles.legacy:
                return False
            case "time", "day":
                return any(other.field_name == "month" for other in self.samples)
            case "time", "time":
                return sample.holds_clock_times()
            case "time", "timems":  # It may be a duration.
                return not sample.holds_times()
            case "rating", "value" | "eventvalue":
                return self.has_several_events() and not isinstance(self.settings.like_above, float)
        return False

    def find_clock_column(self, role: str) -> int | None:
        columns = self.match_names(role, self.get_free_columns(ColumnSample.holds_clock_times))
        return _only(self.table, role, columns) if self.samples[self.positions["time"]].holds_dates_only() else None

    def find_id_column(self, role: str) -> int | None:
        """Return None for the user of impressions that have only the users' features."""
        columns = self.get_free_columns(ColumnSample.holds_ids)
        has_propensities = "propensity" in self.positions or self.settings.propensity is not None
        may_lack_role = role == "user" and has_propensities and not self.roles.legacy
        if bool(columns) == may_lack_role:
            raise _ask(self.table, role, f"has no {role} column with a usual name")
        return _only(self.table, role, columns)

    def reject_unnamed_rating(self, role: str) -> None:
        """Overlooking a rating would turn every dislike into a like."""
        if columns := self.get_free_columns(ColumnSample.holds_ratings):
            raise _ask(self.table, role, f"has no usual rating column, but {self.table.label(columns[0])} may be it")


def _chosen_column(table: Table, roles: Roles, role: str) -> int:
    choice = roles.chosen[role]
    found = [int(choice) - 1] if choice.isdecimal() else roles.matches(role, table.header or [])
    if len(found) != 1 or not 0 <= found[0] < len(table.sample):
        raise _ask(table, role, f"has {'more than one' if found[1:] else 'no'} column {choice!r}")
    return found[0]


def _by_order(table: Table, roles: Roles, role: str, free: list[int]) -> int | None:
    """User, item, rating, time, as in MovieLens; but dates and epoch numbers are never a rating."""
    if role not in roles.required + roles.optional:
        return None
    if sum(map(bool, table.sample)) > 4:
        if role in roles.optional and not roles.chosen.keys().isdisjoint(roles.optional):
            return None
        raise _ask(table, role, "has no header, and more columns than user, item, rating and time")
    free = [column for column in free if table.sample[column] or role in roles.required]
    if role == "time":
        ratings = 0 if roles.chosen.get("rating", "none").lower() != "none" else 1
        free = [column for column in free if is_time(table.sample[column][0])] or free[ratings:]
    elif role == "rating":
        free = [column for column in free if not is_time(table.sample[column][0])]
    return free[0] if free else None


def _only(table: Table, role: str, found: list[int]) -> int | None:
    if len(found) > 1:
        names = " and ".join(table.label(column) for column in found)
        raise _ask(table, role, f"has more than one column that could be the {role}: {names}")
    return found[0] if found else None


def _ask(table: Table, role: str, problem: str) -> UserError:
    columns = ", ".join(table.label(column) for column in range(min(len(table.sample), 30)))
    without = f", or go without: --set data.columns.{role}=none" if role != "item" else ""
    return UserError(
        f"{table.name} {problem}. Its columns are: {columns[:400]}. "
        f"Give a name or a position from 1 with --set data.columns.{role}=COLUMN{without}."
    )
