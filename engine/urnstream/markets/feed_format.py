"""The one format in which a feed gives its odds."""

from dataclasses import replace

import numpy as np

from urnstream.base.errors import UrnstreamError
from urnstream.events.fields import Events
from urnstream.kernels.pricing.odds_formats import (
    DOUBT,
    FIELDS,
    FORMAT,
    LIKELIER,
    SWAPPED,
    fill_prices,
)
from urnstream.state.stage_states import StageStates

FORMATS = (None, "decimal", "price", "cents", "american", "fractional")


def with_prices(events: Events, states: StageStates, given: str | None, whole: bool) -> Events:
    """The events with their odds as prices. With `whole`, every record has the same outcomes."""
    if "odds" not in events.numbers:
        return events
    known = states.of_stream("odds_format", FIELDS)
    feed = known.copy()  # so that a refusal leaves the state as it was
    if given and feed[FORMAT] != FORMATS.index(given):
        feed[:], feed[FORMAT] = 0, FORMATS.index(given)
    prices = {
        side: events.numbers[side].copy() for side in ("odds", "lay") if side in events.numbers
    }
    whole &= "odds.labels" not in events.numbers
    if not fill_prices(
        feed, events.kinds, whole, prices["odds"], prices.get("lay", np.empty((0, 0)))
    ):
        raise _misfit(int(feed[FORMAT]), int(feed[LIKELIER]))
    known[:] = feed
    return replace(events, numbers={**events.numbers, **prices})


def format_of(states: StageStates) -> str:
    return FORMATS[int(states.of_stream("odds_format", FIELDS)[FORMAT])] or "decimal or price"


def require_fit(states: StageStates) -> None:
    """At the end of a feed that may have been too short to be stopped on the way."""
    if (feed := states.shared.get("odds_format")) is not None and feed[DOUBT] > 0:
        raise _misfit(int(feed[FORMAT]), int(feed[LIKELIER]))


def _misfit(taken: int, likelier: int) -> UrnstreamError:
    if likelier == SWAPPED:
        return UrnstreamError("Most books are crossed. Swap the columns of --odds and --lay.")
    read_as = f"the format {FORMATS[taken]}" if taken else "only decimal odds, or only prices"
    remedy = f"They fit {FORMATS[likelier]}." if likelier else "Check the columns of --odds."
    return UrnstreamError(
        f"Most of the odds do not fit {read_as}. {remedy} "
        f"Say which they are: --odds-format {'|'.join(map(str, FORMATS[1:]))}."
    )
