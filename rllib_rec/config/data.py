"""How a log is read."""

from typing import Any, Literal, Self

from pydantic import Field, ValidatorFunctionWrapHandler, field_validator, model_validator

from rllib_rec.config.section import Section

DATAFRAME = "DataFrame"


class InMemory(str):
    """A table given as a setting. It is stored, and sent to other processes, as the word `DataFrame` alone."""

    frame: Any

    def __new__(cls, frame: Any) -> Self:
        self = super().__new__(cls, DATAFRAME)
        self.frame = frame
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (DATAFRAME,)


class Columns(Section):
    user: str | None = None
    """Name or position (from 1) of the user column, where it has no usual name; `none` if the log has no users."""
    item: str | None = None
    """The same for the item column."""
    rating: str | None = None
    """The same for the rating column; `none` ignores it."""
    time: str | None = None
    """The same for the time column; `none` ignores it."""
    event: str | None = None
    """The same for the column of event types, such as view and purchase."""
    value: str | None = None
    """The column of what a like is worth, such as revenue or watch time. Unset: a spare column called `value`."""
    session: str | None = None
    """The same for the column that tells a user's visits or baskets apart."""
    position: str | None = None
    """The same for the column of each item's place in the list that was shown."""
    propensity: str | None = None
    """The same for the column of the chance that the item had of being shown."""
    anonymous_user: str | None = None
    """The same for the column of cookie or device ids, which identify the user of a row that has no user id."""
    quantity: str | None = None
    """The same for the column of quantities or amounts. A row with a negative one is a product return."""
    returned: str | None = None
    """The same for a column of 0/1 or yes/no flags that mark returned or cancelled purchases, which are not likes."""
    time_of_day: str | None = None
    """The same for the column of clock times, where the time column has only dates."""


class Synthetic(Section):
    users: int = Field(600, ge=10, le=10_000_000)
    """Users in the built-in log."""
    items: int = Field(400, ge=20, le=2_000_000)
    """Items in the built-in log."""
    rows: int = Field(30_000, ge=100, le=500_000_000)
    """Rows in the built-in log."""
    seed: int = Field(0, ge=0)
    """Seed of the built-in log."""


class Data(Section):
    source: str = "synthetic"
    """A file, a folder of Parquet or MovieLens files, or `synthetic`, `ml-100k` or `ml-1m`. `--data` sets it."""
    like_above: float | Literal["all"] | None = None
    """Ratings above this are likes; `all` makes every row one. Unset: 3 for stars, 0 for 0/1 clicks."""
    like_events: list[str] | None = Field(None, min_length=1)
    """The events that are likes, such as `[add_to_cart, purchase]`. The others were seen and not liked."""
    repeats: bool | None = None
    """Whether an item that the user had may be recommended again. Unset: yes if over a fifth of likes are repeats."""
    session_repeats: bool | None = None
    """Whether a liked item may recur within its session. Unset: yes if over a tenth of the likes do."""
    propensity: float | None = Field(None, gt=0, le=1)
    """One propensity for every row, for a log of uniformly random exposure."""
    separator: str | None = None
    """What stands between fields. Unset: found from the file."""
    encoding: str = "utf-8"
    """Text encoding of the log."""
    date_format: str | None = None
    """A strptime pattern for dates that could be read two ways, such as `%d/%m/%Y`."""
    sheets: list[str] | None = Field(None, min_length=1)
    """The sheets of a workbook to concatenate. Unset: the only one that holds a log."""
    outliers: Literal["error", "drop", "keep"] = "error"
    """What to do with rows whose time or value is orders of magnitude from the rest, such as a time of 0."""
    items: str | None = None
    """A file of item ids with their titles and features, or `none`. Unset: MovieLens's own, if it is there."""
    columns: Columns = Columns()
    synthetic: Synthetic = Synthetic()

    @field_validator("items", mode="wrap")
    @classmethod
    def _take_a_table(cls, given: Any, as_text: ValidatorFunctionWrapHandler) -> Any:
        if hasattr(given, "__arrow_c_stream__"):
            return InMemory(given)
        return given if isinstance(given, InMemory) else as_text(given)

    @field_validator("like_events", "sheets", mode="before")
    @classmethod
    def _split_names(cls, given: Any) -> Any:
        return [name.strip() for name in given.split(",")] if isinstance(given, str) else given

    @model_validator(mode="after")
    def _validate_repeats(self) -> Self:
        if self.session_repeats and self.repeats is False:
            raise ValueError("data.session_repeats=true contradicts data.repeats=false: unset one of them")
        return self
