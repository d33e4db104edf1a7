"""What a request may ask, and how much of it."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from urnstream.base.labels import MAX_LABEL_BYTES
from urnstream.kernels.counting.context import MAX_COLUMNS
from urnstream.model.settings import MAX_HORIZON

Key = Annotated[str, Field(max_length=MAX_LABEL_BYTES)]
Listed = Annotated[str | None, Field(max_length=10_000)]


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Options(Question):
    horizon: int | None = Field(
        default=None, ge=1, le=MAX_HORIZON, description="Default: the state's."
    )
    level: float | None = Field(default=None, gt=0, lt=1, description="Default: the state's.")
    at: str | None = Field(default=None, max_length=100, description="Age the counts to this time.")
    layout: Literal["wide", "long"] | None = Field(default=None, description="Default: the run's.")
    top: int | None = Field(
        default=None, ge=1, le=1_000_000, description="The likeliest outcomes only."
    )
    context: list[Key] = Field(
        default=[],
        max_length=MAX_COLUMNS,
        description="The coming event's COLUMN=VALUE. May repeat.",
    )


class OneKey(Options):
    key: Key
    odds: Listed = Field(default=None, description="As 1.5,4.2,7 or H=1.5,…. Adds the signals.")
    lay: Listed = Field(default=None, description="The other side of the book.")


class ManyKeys(Options):
    keys: list[Key] = Field(max_length=1000, fail_fast=True)


class Subscription(Options):
    key: list[Key] = Field(min_length=1, max_length=50, description="May repeat.")


class FutureCounts(Question):
    key: Key
    counts: dict[Key, Annotated[int, Field(ge=0, le=MAX_HORIZON)]] = Field(
        min_length=1, description="By outcome. One that is left out counts 0."
    )


class Draws(Question):
    key: Key
    m: int = Field(ge=0, le=MAX_HORIZON, description="How many of the next events.")
    values: Listed = Field(default=None, description="Whole numbers to sum, as 0,1,4 or six=6,….")
    more_than: float | None = Field(
        default=None, allow_inf_nan=False, description="A line to price."
    )
    level: float | None = Field(default=None, gt=0, lt=1, description="Default: the state's.")


class Past(Question):
    key: Key
    after: float = Field(0, allow_inf_nan=False, description="In seconds since 1970.")


class Search(Question):
    search: str = Field("", max_length=200, description="Part of a key, in any letter case.")
    order: Literal["busiest", "first_seen"] = "busiest"
    offset: int = Field(0, ge=0, le=10**9)
    limit: int = Field(50, ge=1, le=1000)
