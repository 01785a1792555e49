"""The bodies of requests and answers, with their limits."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StrictFloat, StrictInt, StrictStr

MAX_BODY, MAX_K, MAX_FEEDBACK, MAX_FILTER, MAX_ID = 1 << 20, 200, 1000, 20_000, 256

# No log can have an id with a line break, so one such request would spoil the log of impressions.
Text = Annotated[StrictStr, Field(max_length=MAX_ID, pattern=r"^[^\x00-\x1f]*$")]
Id = Text | Annotated[StrictInt | StrictFloat, Field(gt=-1e40, lt=1e40)]


class Ask(BaseModel):
    model_config = ConfigDict(extra="forbid")

    user: Id | None = Field(None, description="An unknown user, or none, is served as a new one.")
    feedback: list[tuple[Id, bool]] | None = Field(
        None, max_length=MAX_FEEDBACK, description="`[item, liked]` for the whole visit so far, oldest first."
    )
    k: int = Field(10, ge=1, le=MAX_K)
    exclude: list[Id] | None = Field(None, max_length=MAX_FILTER)
    only: list[Id] | None = Field(None, max_length=MAX_FILTER)
    session: Id | None = Field(None, description="Tells visits, and visitors without a user id, apart in the log.")


class Click(BaseModel):
    model_config = ConfigDict(extra="forbid")

    item: Id
    user: Id | None = None
    session: Id | None = Field(None, description="For a visitor without a user id.")


class Item(BaseModel):
    item: str
    score: float
    title: str | None


class Answer(BaseModel):
    items: list[Item]
    new_user: bool
    unknown_items: list[str]
    session: str | None = Field(None, description="Only where impressions are logged.")
