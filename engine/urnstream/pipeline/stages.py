"""The stages that the settings call for."""

import logging
from functools import partial

import numpy as np

from urnstream.base.arrays import Int32s
from urnstream.base.errors import UrnstreamError, listed
from urnstream.events.fields import Events, is_object
from urnstream.kernels.counting.event import RESULT
from urnstream.markets import checks
from urnstream.markets.alarms import AlarmStage, ChangeStage
from urnstream.markets.columns import ByOutcome
from urnstream.markets.feed_format import with_prices
from urnstream.markets.inventory import Inventory
from urnstream.markets.odds_stage import OddsStage
from urnstream.markets.pending import KindStage, with_context_of_prices, with_repeats_marked
from urnstream.markets.position_stage import PositionStage
from urnstream.markets.quote_stage import QuoteStage
from urnstream.markets.quoting import Terms
from urnstream.model.settings import Model, Span
from urnstream.pipeline.settings import Settings, given_for, split
from urnstream.pipeline.side_files import WatchedFile, read_table
from urnstream.state.key_table import KeyTable
from urnstream.state.rows import Stage
from urnstream.state.stage_states import StageStates

log = logging.getLogger("urnstream")


class Stages:
    """`live` is for a feed that has no end. When `asked`, the records are keys and have no columns.

    Forecasts that are `scored` need no record but the results, unless odds come with them.
    """

    def __init__(
        self,
        settings: Settings,
        model: Model,
        *,
        live: bool = False,
        asked: bool = False,
        scored: bool = False,
    ) -> None:
        self._results_only = scored and not settings.odds
        self._settings, self._model, self._asked = settings, model, asked
        _check(settings, model, live or asked)
        before = settings.emit == "before"
        # Only then can a key's quotes change between its records.
        changes = settings.stale, settings.inventory_file, model.markets
        uses_up_prices = settings.pending and settings.market_prior
        self.requotes = bool(live and settings.quotes and (any(changes) or uses_up_prices))
        self.files: list[WatchedFile] = []
        self.quotes = self._quote_stage(before) if settings.quotes else None
        self.alarm: AlarmStage | ChangeStage | None = None
        if split(settings.alarm) == ["change"]:
            self.alarm = ChangeStage(settings.alarm_level, before)
        elif settings.alarm:
            given = ByOutcome("alarm", split(settings.alarm) or (), model, self._named, False)
            self.alarm = AlarmStage(given, settings.alarm_level, before)
        kinds = odds = positions = None
        if (settings.pending or self.requotes) and not asked:
            kinds = KindStage()
        if settings.odds:
            sides = self._columns("odds"), self._columns("lay")
            odds = OddsStage(*sides, bool(settings.lay), **given_for(OddsStage, settings))
        if settings.fill:
            costs = given_for(PositionStage, settings)
            positions = PositionStage(self._columns("fill"), self.quotes, **costs)
        stages = kinds, odds, positions, self.quotes, self.alarm
        self.in_order: list[Stage] = [stage for stage in stages if stage]

    def prepare(
        self, table: KeyTable, events: Events, slots: Int32s, states: StageStates
    ) -> tuple[Events, Int32s]:
        """What must be known of records before they are counted."""
        events = with_prices(events, states, self._settings.odds_format, not self._model.markets)
        events = with_repeats_marked(events, slots, states, table.label_texts())
        events = with_context_of_prices(events, slots, states)
        if self._results_only and len(events.kinds):
            results = np.flatnonzero(events.kinds == RESULT)
            return events[results], slots[results]
        return events, slots

    def report_unmatched(self, table: KeyTable) -> None:
        """A position under a misspelt key would otherwise go unnoticed."""
        held = self.quotes and self.quotes.inventory
        if held and (unseen := [key for key in held.keys if key not in table]):
            known = listed(table.live_keys()[0][:3].to_pylist())
            log.warning(
                "%s holds positions in %s, which the stream has not had. Its keys look like %s.",
                *(self._settings.inventory_file, listed(unseen), known),
            )

    @property
    def _named(self) -> bool:
        return self._settings.outcomes is not None

    def _columns(self, setting: str) -> ByOutcome | None:
        given = split(getattr(self._settings, setting))
        if self._asked or not given or is_object(given):
            return None
        return ByOutcome(setting, given, self._model, self._named)

    def _quote_stage(self, before: bool) -> QuoteStage:
        settings = self._settings
        stage = QuoteStage(
            terms=Terms(**given_for(Terms, settings)),
            inventory_columns=self._columns("inventory"),
            stale_seconds=Span.duration(settings.stale, "stale") if settings.stale else None,
            timed=settings.time is not None,
            before=before,
            around_blend=bool(settings.market_prior),
            behind_book=bool(settings.lay and not settings.cross),
            live=self.requotes,
            pending=bool(settings.pending),
            explains=self._asked,
        )
        read = partial(_read_inventory, stage, settings.encoding or "utf-8", self._model)
        self.files.append(WatchedFile(settings.inventory_file, read))
        return stage


def _read_inventory(stage: QuoteStage, encoding: str, model: Model, path: str) -> None:
    table, locate = read_table(path, encoding, ["key", "outcome", "position"], [])
    stage.inventory = Inventory(table, locate, None if model.markets else model.outcomes)


def _check(settings: Settings, model: Model, wall_clock: bool) -> None:
    """What depends on the model or on a setting's value, and so cannot be declared with it."""
    for name in ("kelly", "fee", "commission"):
        checks.within(name, getattr(settings, name) or 0, 0, 1)
    fixed_alarm = settings.alarm and split(settings.alarm) != ["change"]
    for name in ("odds", "fill", "alarm") if model.open else ():
        if fixed_alarm if name == "alarm" else getattr(settings, name):
            raise UrnstreamError(f"--{name} needs all of a key's outcomes known. Leave out --open.")
    if settings.counts and settings.market_prior == "learn":
        raise UrnstreamError("A learned --market-prior needs single events, not --counts.")
    if settings.stale and not (settings.time or wall_clock):
        raise UrnstreamError("--stale needs --time, except in a live run. Give that too.")
