"""What the settings ask to be done with events. The loop, tables, Spark and the server share it."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import Int32s
from urnstream.base.errors import UrnstreamError, listed
from urnstream.base.labels import TEXT
from urnstream.contract import Nested
from urnstream.events.fields import Events, Fields, is_object
from urnstream.events.shaping import Shape
from urnstream.events.tables import decode_table
from urnstream.markets.columns import values_of
from urnstream.model.settings import Model, Span
from urnstream.pipeline.config import gather
from urnstream.pipeline.settings import DECLARED, Settings, check_combination, split
from urnstream.pipeline.shaped_source import shape_of
from urnstream.pipeline.side_files import read_table
from urnstream.pipeline.stages import Stages
from urnstream.pipeline.time_order import RightDates, many_are_late, require_no_later_events
from urnstream.state import listings
from urnstream.state.forecasts import ForecastBatch, Wanted
from urnstream.state.key_table import KeyTable
from urnstream.state.moves import Moves
from urnstream.state.rows import RowLayout
from urnstream.state.stage_states import StageStates

Result = TypeVar("Result")
_SORT_THEM = "Give the table sorted by time. Nothing was counted."

log = logging.getLogger("urnstream")


@dataclass(frozen=True)
class Job:
    settings: Settings
    fields: Fields
    layout: RowLayout
    stages: Stages
    moves: Moves | None

    @classmethod
    def of(cls, settings: Settings, model: Model, **purpose: bool) -> Self:
        """`purpose` is for `Stages`. Kept columns are text, until `keeping` says otherwise."""
        fields = fields_of(settings)
        fields = dataclasses.replace(fields, context=model.context)
        fields.check(model)
        stages = Stages(settings, model, **purpose)
        layout = RowLayout.checked(
            *(model, settings.emit, settings.layout, settings.top),
            timed=fields.time is not None,
            stages=stages.in_order,
            kept=[pa.field(name, TEXT) for name in fields.keep],
        )
        return cls(settings, fields, layout, stages, Moves(model) if settings.moves else None)

    @cached_property
    def _table_shape(self) -> Shape | None:
        return shape_of(self.settings, self.fields.names(), tidy=False)

    def keeping(self, kept: Sequence[pa.Field]) -> Self:
        if not kept:
            return self
        return dataclasses.replace(self, layout=dataclasses.replace(self.layout, kept=kept))

    def count(
        self,
        table: KeyTable,
        batches: Sequence[Events],
        then: Callable[[ForecastBatch], Result],
        wanted: Wanted,
        tallies: Counter[str],
    ) -> list[Result]:
        """Count admitted events, take them through the stages, and hand each piece to `then`.

        `tallies` gains what the stages have counted, and the events that are in no piece.
        """

        def prepare(events: Events, slots: Int32s, states: StageStates) -> tuple[Events, Int32s]:
            if self.moves:
                given, (events, slots) = len(events), self.moves(events, slots, states)
                tallies["first_values"] += given - len(events)
            return (
                self.stages.prepare(table, events, slots, states) if len(slots) else (events, slots)
            )

        wanted = wanted._replace(prepare=prepare)
        with table.lock, closing(table.count(batches, wanted)) as pieces:
            if self.settings.stale:
                table.doubt_leaps_over(Span.duration(self.settings.stale, "stale"))
            done = list(self.layout.staged(pieces, lambda piece: (then(piece), piece.tallies)))
        for _, more in done:
            tallies += more
        return [result for result, _ in done]

    def rows(self, table: KeyTable, batches: Sequence[Events]) -> tuple[pa.Table, Counter[str]]:
        """Count, and give the rows with what the stages have tallied."""
        layout, tallies = self.layout, Counter[str]()
        pieces = self.count(table, batches, layout.rows, layout.wanted, tallies)
        return pa.Table.from_batches(pieces, layout.schema), tallies

    def forecasts(
        self, table: KeyTable, batches: Sequence[Events], tallies: Counter[str]
    ) -> list[ForecastBatch]:
        """Count, and add the p and the bounds that rows would show to each piece's columns."""

        def bounded(batch: ForecastBatch) -> ForecastBatch:
            batch.columns |= (batch.before if self.layout.before else batch.after).bounded()
            return batch

        return self.count(
            table, batches, bounded, self.layout.wanted._replace(details=True), tallies
        )

    def update_many(self, table: KeyTable, events: Any) -> pa.Table:
        times = self.settings.time_format, self.settings.timezone
        batches, kept = decode_table(events, self.fields, table, *times, self._table_shape)
        job = self.keeping(kept)
        if self.fields.time:
            job._require_time_order(table, batches)
        rows, tallies = job.rows(table, batches)
        table.sweep_if_due()
        if tallies["went_back"]:
            log.warning("These events go back from earlier ones, so forecasts use later events.")
        return rows

    def _require_time_order(self, table: KeyTable, batches: Sequence[Events]) -> None:
        """Try doubtful events on an empty state, so that a refusal changes nothing."""
        # Own outcomes are numbered by the state, so no other can count them.
        if table.model.markets or not (self.layout.wanted.before or table.model.timed):
            return
        allowed = 0 if self.layout.wanted.before else table.leap_nanoseconds
        if batches and many_are_late(np.concatenate([b.times for b in batches]), allowed):
            trial, tallies = KeyTable(table.model), Counter[str]()
            dates = RightDates(trial, _SORT_THEM)
            self.count(trial, batches, id, self.layout.wanted, tallies)
            require_no_later_events(tallies, _SORT_THEM)
            dates.require_none_left_out(sum(map(len, batches)))


def fields_of(settings: Settings) -> Fields:
    check_combination(settings)
    key, counts = split(settings.key), split(settings.counts)
    keep = [*filter(None, [settings.event_id]), *(split(settings.keep) or ())]
    lists = {name: split(getattr(settings, name)) for name in ("odds", "lay", "fill", "inventory")}
    numbers = {
        name: [Nested(given[0])] if is_object(given) else values_of(given)
        for name, given in lists.items()
        if given
    }
    return dataclasses.replace(
        Fields.of(key, settings.outcome, settings.time, settings.weight, counts, keep),
        numbers={**numbers, "moves": [str(settings.outcome)]} if settings.moves else numbers,
        moves=bool(settings.moves),
        fractional=settings.odds_format == "fractional",
        pending=bool(settings.pending),
        event_id=settings.event_id,
        context=split(settings.context) or (),
    )


def read_markets(table: KeyTable, encoding: str, path: str) -> None:
    table.set_markets(*read_table(path, encoding, listings.COLUMNS, listings.OPTIONAL_COLUMNS))


def table_job(model: Model, key: Any, outcome: str, options: Mapping[str, Any]) -> Job:
    """The job of `update_many` or of Spark's `forecasts`, where a name may hold a comma."""
    given = {"key": key, "outcome": None if options.get("counts") else outcome, **options}
    for name, value in given.items():
        if name in ("key", "counts", "keep"):
            given[name] = (value,) if isinstance(value, str) else tuple(map(str, value or ()))
        elif name == "derive" and isinstance(value, list):
            given[name] = tuple(value)
    plain = all(isinstance(value, str | float | int | tuple | None) for value in given.values())
    build = _table_job if plain and "inventory_file" not in given else _table_job.__wrapped__
    return build(model, **given)


@lru_cache(maxsize=16, typed=True)  # building one takes longer than counting a thousand events
def _table_job(model: Model, /, **given: Any) -> Job:
    known = [name for name, declared in DECLARED.items() if declared["tables"]]
    if unknown := sorted(given.keys() - known):
        raise UrnstreamError(
            f"There is no option {listed(unknown)}. The model's settings belong to the state, "
            f"and the others are {listed(known, 50)}."
        )
    return Job.of(gather(given | {"outcomes": model.outcomes}), model)
