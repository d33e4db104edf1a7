"""Rows for keys that are asked about, with the signals of the run that made their state."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from urnstream.base.arrays import Floats, text_array, to_arrow
from urnstream.base.errors import UrnstreamError, listed, quoted
from urnstream.events.decoder import numbers
from urnstream.events.numbers import hashes, number_lists
from urnstream.events.outcomes import Outcomes
from urnstream.markets.columns import label_hashes, labels_of, values_of
from urnstream.markets.feed_format import format_of, with_prices
from urnstream.markets.position_stage import realised_profit
from urnstream.pipeline.config import gather
from urnstream.pipeline.inheritance import continued
from urnstream.pipeline.settings import Names, Settings, check_combination, split
from urnstream.pipeline.stages import Stages
from urnstream.state.forecasts import ForecastBatch
from urnstream.state.key_table import KeyTable
from urnstream.state.rows import RowLayout

_ASKED = "asked"  # stands for the columns of odds, which a question gives as numbers

log = logging.getLogger("urnstream")


class Asker:
    def __init__(
        self, table: KeyTable, job: Mapping[str, Any], given: Settings | None = None
    ) -> None:
        """`job` is a checkpoint's, and `given` may change its quotes and odds."""
        self.table = table
        saved = gather({**job, "outcomes": job.get("outcomes") if job else table.model.outcomes})
        settings = continued(saved, given) if given else saved
        check_combination(replace(settings, odds=settings.odds or _ASKED))
        time = settings.time or ("time" if table.model.timed else None)
        self.settings = replace(settings, time=time, emit=None)
        # Positions in the events' own columns are not part of the state.
        self.position_known = not settings.inventory
        self._stages = lru_cache(3)(self._stages_for)
        self.layout = lru_cache(32)(self._layout_for)
        try:
            self._stages(0)
        except (UrnstreamError, OSError) as error:
            if not settings.inventory_file or (given and given.inventory_file):
                raise
            log.warning("Quoting for no position: %s", error)
            self.settings, self.position_known = replace(self.settings, inventory_file=None), False

    def rows(
        self,
        batch: ForecastBatch,
        layout: RowLayout,
        odds: Names = None,
        lay: Names = None,
    ) -> pa.RecordBatch:
        """Of a batch from `KeyTable.ask`. Without odds, a key's pending price stands in."""
        for file in self._stages(sides_of(odds, lay)).files:
            file.refresh()
        if odds:
            books = self._books(batch, "odds", odds)
            books |= self._books(batch, "lay", lay) if lay else {}
            events = dataclasses.replace(batch.events, numbers=books)
            batch.events = with_prices(events, batch.states, self.settings.odds_format, False)
        [rows] = layout.staged([batch], layout.rows)
        if odds and np.isnan(batch.columns["market"]).any():
            raise UrnstreamError(
                f"The odds {quoted(odds)} are crossed, or are not a whole book in the feed's "
                f"format, {format_of(batch.states)}. Give one in that format for each outcome."
            )
        return rows

    def totals(self) -> dict[str, float | None]:
        """Over all keys: the realised profit, and the alarms that stand."""
        alarm, states = self._stages(0).alarm, self.table.stages
        return {
            "profit": realised_profit(states),
            "alarms": alarm.raised(states) if alarm else None,
        }

    def _stages_for(self, sides: int) -> Stages:
        """For a question that gives so many sides of a book."""
        settings = self.settings
        if sides:
            settings = replace(
                settings, odds=_ASKED, lay=_ASKED if sides > 1 else None, pending=None
            )
        elif not settings.pending or self.table.model.context:  # a question has its own context
            settings = replace(settings, odds=None)
        return Stages(settings, self.table.model, live=True, asked=True)

    def _layout_for(
        self, layout: str | None, top: int | None, intervals: bool, sides: int
    ) -> RowLayout:
        if layout is None:
            top = top or self.settings.top
            layout = None if top else self.settings.layout
        return RowLayout.checked(
            self.table.model,
            None,
            layout,
            top,
            intervals=intervals,
            of_events=False,
            timed=self.settings.time is not None,
            stages=self._stages(sides).in_order,
        )

    def _books(self, batch: ForecastBatch, setting: str, given: Names) -> dict[str, Floats]:
        """The same odds for each key, as if from an object of label to odds."""
        items, forecasts, model = split(given) or [], batch.after, self.table.model
        labels = labels_of(items)
        texts, fractional = text_array(values_of(items)), self.settings.odds_format == "fractional"
        parse = partial(numbers, name=setting)
        lists = number_lists(setting, [texts], parse, is_object=False, fractional=fractional)
        if all(labels):
            known = Outcomes(tuple(dict.fromkeys(forecasts.outcomes())))
            spelled = [
                known.labels[i] if (i := known.one(label)) >= 0 else label for label in labels
            ]
            order = np.tile(hashes(text_array(spelled)), (len(forecasts), 1))
        elif (self.settings.outcomes or model.markets) and (
            np.diff(forecasts.offsets) == len(items)
        ).all():
            order = label_hashes(forecasts).reshape(len(forecasts), len(items))
        else:
            own = forecasts.label_texts.take(
                to_arrow(forecasts.labels[: forecasts.offsets[1]])
            ).to_pylist()
            raise UrnstreamError(
                f"{setting} gives {listed(items)}, for the outcomes {listed(own)}. Say which is "
                f"which: {','.join(f'{label}=…' for label in own[:3])}"
            )
        return {setting: np.tile(lists[setting].T, (len(forecasts), 1)), f"{setting}.labels": order}


def sides_of(odds: Names, lay: Names) -> int:
    """How many sides of a book a question gives."""
    if lay and not odds:
        raise UrnstreamError("lay needs odds. Give those too.")
    return bool(odds) + bool(lay)


def signals_for(
    table: KeyTable,
    job: Mapping[str, Any],
    keys: Sequence[str] | None,
    given: Settings,
    *asked: Any,
) -> pa.Table:
    """What `predict` writes. `asked` is the horizon and what follows it in `KeyTable.ask`."""
    asker = Asker(table, job, replace(given, odds=None, lay=None))
    intervals = table.model.intervals or any(asked[:2])
    layout = asker.layout(given.layout, given.top, intervals, sides_of(given.odds, given.lay))
    return pa.table(
        asker.rows(table.ask(keys, layout.wanted, *asked), layout, given.odds, given.lay)
    )
