"""The episodes and their simulated users."""

from typing import Literal, Self

from pydantic import Field, model_validator

from rllib_rec.config.section import Section


class Env(Section):
    users: int = Field(256, ge=1, le=65_536)
    """Users stepped together by each runner."""
    candidates: Literal["catalogue", "sample"] = "catalogue"
    """`sample`: a training episode offers the user's likes and as many other items, one step a like."""
    steps: int = Field(40, ge=1, le=1000)
    """Recommendations in an episode over the whole catalogue."""
    min_likes: int = Field(2, ge=1)
    """Training likes that a user needs to take part in episodes."""
    new_user_share: float = Field(0.3, ge=0, le=1)
    """Share of training episodes that reveal no history. The others reveal part and reward the rest."""
    learned: bool = False
    """Users behave as a model fitted to the log's own sessions says. Returns are then estimates."""
    session_gap: float = Field(1800, gt=0)
    """`learned`, without session ids: a longer pause ends a session. In seconds for dates and epoch times."""
    caution: float = Field(1, ge=0, le=10)
    """`learned`: how many standard deviations of the ensemble's disagreement count against a step in training."""
    fatigue: bool = False
    """Simulate users who tire of similar items."""
    boredom: bool = False
    """Simulate users who leave when a category comes up too often."""
    discovery: bool = False
    """Simulate users whose later likes are worth more once they have liked something little known."""
    patience: int | None = Field(None, ge=1)
    """The user leaves after this many misses in a row."""
    responses: list[str] = []
    """Your own user models, as `module:Class` or, without a memory, `module:function`."""
    features: list[str] = []
    """Your own step features for explanations, as `module:function`."""
    slate: int = Field(1, ge=1, le=100)
    """Items shown at once. The policy hears nothing until a slate is whole."""
    click_model: Literal["cascade", "position", "dbn"] = "cascade"
    """Which places of a slate are examined."""
    continuation: float = Field(0.8, ge=0, le=1)
    """`position`: each place is examined this often, relative to the one above. `dbn`: the chance of going on."""
    satisfaction: float = Field(0.6, ge=0, le=1)
    """`dbn`: the chance that a click ends the slate."""

    @property
    def switched_on(self) -> list[str]:
        return [name for name in ("fatigue", "boredom", "discovery") if getattr(self, name)]

    @property
    def simulated(self) -> list[str]:
        """The user models that are on, in the order that they respond."""
        return ["learned"] * self.learned + self.switched_on + ["patience"] * bool(self.patience) + self.responses

    @model_validator(mode="after")
    def _slates_fit(self) -> Self:
        if self.steps % self.slate:
            raise ValueError(f"env.steps={self.steps} must be a whole number of slates of env.slate={self.slate}")
        if self.slate > 1 and self.candidates == "sample":
            raise ValueError("env.candidates=sample shows one item at a time: set env.slate=1 with it")
        return self
