"""The stage that adds signals to a run's rows."""

import zlib
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from urnstream.base.arrays import Floats, Int32s
from urnstream.base.errors import UrnstreamError
from urnstream.events.fields import Events
from urnstream.kernels.pricing.signals import BLEND_NOTES, DRAWS, fill_ages, fill_strengths
from urnstream.markets import alarms, checks
from urnstream.markets.columns import column_names, in_outcome_order
from urnstream.markets.inventory import Inventory
from urnstream.markets.odds import beta_edges, kelly, net_odds, read_book
from urnstream.markets.quoting import Terms
from urnstream.model.settings import Model, Span
from urnstream.pipeline.settings import Settings, in_panels
from urnstream.pipeline.side_files import WatchedFile
from urnstream.state.records import Records
from urnstream.state.rows import Extras, Forecasts, RowLayout

_ODDS_COLUMNS = ("market", "odds", "edge", "confidence", "stake")
_ALARM_COLUMNS = {"alarm_log_factor": pa.float64(), "alarm_p": pa.float64(), "alarm": pa.bool_()}


class Signals:
    """Quotes go with each row's own forecast, and odds with the forecast from before its event."""

    def __init__(self, settings: Settings, model: Model) -> None:
        _check(settings, model)
        self._settings, self._model = settings, model
        given = {field.name: getattr(settings, field.name) for field in fields(Terms)}
        self._terms = Terms(**{name: value for name, value in given.items() if value is not None})
        self._stale = settings.stale and Span.duration(settings.stale, "stale") * 1e9
        names = column_names(settings.odds) + column_names(settings.inventory)
        self._odds, self._held = (
            [names.index(name) for name in self._ordered(setting)]
            for setting in ("odds", "inventory")
        )
        self._null = np.array([checks.within("alarm", p, 1e-12, 1) for p in self._ordered("alarm")])
        if settings.alarm:
            checks.probabilities("alarm", self._null[None])
        self._inventory: Inventory | None = None
        self.file = WatchedFile(settings.inventory_file, self._read_inventory)
        self.needs_earlier = bool(self._odds)
        self.unusable_odds = self.unusable_inventory = 0
        self.cell_fields = ["bid", "ask"] * bool(settings.quotes)
        self.cell_fields += [*_ODDS_COLUMNS, *["blend"] * bool(settings.market_prior)] * bool(
            self._odds
        )
        self.row_fields = {"market_strength": pa.float64()} if settings.market_prior else {}
        self.row_fields |= _ALARM_COLUMNS if settings.alarm else {}

    def step(
        self,
        records: Records,
        slots: Int32s,
        events: Events,
        out: Forecasts,
        form: RowLayout,
        clock: int,
    ) -> Callable[[], Extras]:
        """Do what depends on earlier events, and return the rest, which any thread may do."""
        settings, seq = self._settings, out.seq[: len(events)]
        quoted = out.n[: len(events)] >= self._terms.min_events
        by_row: list[NDArray[Any]] = []
        if self._stale or settings.alarm:
            notes = records.keep_notes(DRAWS + records.defaults)
        if self._stale:
            fill_ages(notes, slots, seq, events.times, clock, ages := np.empty(len(events)))
            quoted &= ages <= self._stale
        if self._odds:
            prices, market = read_book(
                events.numbers[:, self._odds], settings.margin or "multiplicative"
            )
            self.unusable_odds += int(np.isnan(market[:, 0]).sum())
        if self._held:
            self.unusable_inventory += int(
                (~np.isfinite(events.numbers[:, self._held])).any(1).sum()
            )
        if settings.market_prior:
            by_row.append(self._strengths(records, market, out.earlier[0], events))
        if settings.alarm:
            name = zlib.crc32(repr((self._model.outcomes, self._null.tolist())).encode()) + 1.0
            test = (name, self._null, settings.alarm_level or 0.01, alarms.STRENGTH)
            by_row += alarms.continued(notes, *test, slots, seq, events.outcomes)
        inventory, labels = self._inventory, records.labels.texts()

        def finish() -> Extras:
            cells = (
                self._quotes(events, out, form, quoted, inventory, labels)
                if settings.quotes
                else []
            )
            if self._odds:
                strengths = by_row[0] if settings.market_prior else None
                against = self._against(prices, market, out.earlier, strengths)
                cells += [(x.T if form.wide else x).ravel() for x in against]
            return Extras(cells, by_row)

        return finish

    def _ordered(self, setting: str) -> list[str]:
        given, named = getattr(self._settings, setting), self._settings.outcomes is not None
        return in_outcome_order(setting, given, self._model.outcomes, named) if given else []

    def _read_inventory(self, path: str) -> None:
        outcomes = None if self._model.markets else self._model.outcomes
        self._inventory = Inventory(path, self._settings.encoding, outcomes)

    def _strengths(
        self, records: Records, market: Floats, counts: Floats, events: Events
    ) -> Floats:
        if (given := self._settings.market_prior) != "learn":
            return np.full(len(events), float(given or 0))
        if not len(records.stream_notes):
            records.stream_notes = np.zeros(BLEND_NOTES)
        strengths = np.empty(len(events))
        fill_strengths(
            records.stream_notes, market, counts, events.outcomes, events.times, strengths
        )
        return strengths

    def _quotes(
        self,
        events: Events,
        out: Forecasts,
        form: RowLayout,
        quoted: NDArray[np.bool_],
        inventory: Inventory | None,
        labels: pa.Array,
    ) -> list[Floats]:
        offsets, rows = out.offsets_of(len(events)), np.flatnonzero(quoted)
        held = events.numbers[:, self._held].ravel() if self._held else np.empty(0)
        if inventory:
            row = np.repeat(np.arange(len(events)), np.diff(offsets))
            held = inventory.of(
                events.keys, row, labels, out.label_numbers(np.arange(len(row)), row)
            )
        if form.wide and len(held):
            held = held.reshape(len(events), -1).T.ravel()
        firsts, stride = (rows, len(events)) if form.wide else (offsets[rows], 1)
        return [*self._terms.quote(firsts, np.diff(offsets)[rows], stride, out.a, out.b, held)]

    def _against(
        self, prices: Floats, market: Floats, earlier: Floats, strengths: Floats | None
    ) -> list[Floats]:
        counts, prior, a, b = earlier
        if strengths is not None:
            alpha, n = strengths[:, None] * market + counts, counts.sum(axis=1, keepdims=True)
            # Measured dispersion lowers what the counts are worth, and leaves the price's worth.
            share = (a + b) / (n + prior.sum(axis=1, keepdims=True))
            blend, size = alpha / (strengths[:, None] + n), strengths[:, None] + share * n
            a, b = size * blend, size * (1 - blend)
            p = blend
        else:
            p = (counts + prior) / (counts + prior).sum(axis=1, keepdims=True)
        odds = net_odds(prices, self._terms.fee, self._settings.commission or 0)
        fraction = 1 if self._settings.kelly is None else self._settings.kelly
        found = [market, odds, *beta_edges(a, b, odds), kelly(p, odds, fraction)]
        return found if strengths is None else [*found, p]


def _check(settings: Settings, model: Model) -> None:
    quoting = in_panels("Quotes").keys() - {"quotes", "alarm", "alarm_level"}
    needs = dict.fromkeys(sorted(quoting), "quotes") | dict.fromkeys(in_panels("Odds"), "odds")
    needs |= {"alarm_level": "alarm", "fee": "quotes" if settings.quotes else "odds"}
    for name, other in [*needs.items(), ("stale", "time")]:
        if getattr(settings, name) and not getattr(settings, other):
            raise UrnstreamError(f"--{name.replace('_', '-')} needs --{other}. Give that too.")
    if settings.inventory and settings.inventory_file:
        raise UrnstreamError("Give the inventory in columns or in a file, not both.")
    for name in ("odds", "inventory", "alarm"):
        if getattr(settings, name) and model.markets:
            raise UrnstreamError(f"--{name} needs keys that share their outcomes. Leave it out.")
    if settings.counts and (settings.alarm or settings.market_prior == "learn"):
        raise UrnstreamError(
            "--alarm and a learned --market-prior need single events, not --counts."
        )
    if settings.market_prior not in (None, "learn"):
        checks.within("market_prior, unless it is 'learn',", settings.market_prior, 1e-6, 1e15)
    net_odds(0.5, 0, settings.commission or 0)
    kelly([1.0], [1.0], settings.kelly or 0)
    if settings.alarm_level is not None:
        checks.within("alarm_level", settings.alarm_level, 1e-300, 1)
