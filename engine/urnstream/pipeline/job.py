"""What the settings ask to be done with events. The loop, tables, Spark and the server share it."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Self, TypeVar

import pyarrow as pa

from urnstream.base.errors import UrnstreamError, listed
from urnstream.base.labels import TEXT
from urnstream.events.fields import Events, Fields
from urnstream.events.tables import decode_table
from urnstream.markets.alarms import AlarmStage
from urnstream.markets.columns import ByOutcome, values_of
from urnstream.markets.inventory import Inventory
from urnstream.markets.odds_stage import OddsStage
from urnstream.markets.quote_stage import QuoteStage
from urnstream.markets.quoting import Terms
from urnstream.model.settings import Model, Span
from urnstream.pipeline.settings import DECLARED, Settings, check_combination, gather, split
from urnstream.pipeline.side_files import WatchedFile, read_table
from urnstream.state import listings
from urnstream.state.forecasts import ForecastBatch, Wanted
from urnstream.state.key_table import KeyTable
from urnstream.state.rows import RowLayout, Stage

Result = TypeVar("Result")


@dataclass(frozen=True)
class Job:
    settings: Settings
    fields: Fields
    layout: RowLayout
    files: list[WatchedFile]
    """Tables beside the stream that the stages read."""

    @classmethod
    def of(cls, settings: Settings, model: Model) -> Self:
        """Kept columns are text, until `keeping` says otherwise."""
        fields, files = fields_of(settings), list[WatchedFile]()
        fields.check(model)
        layout = RowLayout.checked(
            *(model, settings.emit, settings.layout, settings.top),
            timed=fields.time is not None,
            stages=list(_stages(settings, model, files)),
            kept=[pa.field(name, TEXT) for name in fields.keep],
        )
        return cls(settings, fields, layout, files)

    def keeping(self, kept: Sequence[pa.Field]) -> Self:
        layout = dataclasses.replace(self.layout, kept=kept)
        return dataclasses.replace(self, layout=layout) if kept else self

    def count(
        self,
        table: KeyTable,
        batches: Sequence[Events],
        then: Callable[[ForecastBatch], Result],
        wanted: Wanted,
    ) -> list[Result]:
        """Count admitted events, take them through the stages, and hand each piece to `then`."""
        with table.lock, closing(table.count(batches, wanted)) as pieces:
            if self.settings.stale:
                table.doubt_leaps_over(Span.duration(self.settings.stale, "stale"))
            return list(self.layout.staged(pieces, then))

    def rows(self, table: KeyTable, batches: Sequence[Events]) -> tuple[pa.Table, Counter[str]]:
        """Count, and give the rows with what the stages have tallied."""
        pieces = self.count(
            table,
            batches,
            lambda batch: (self.layout.rows(batch), batch.tallies),
            self.layout.wanted,
        )
        rows = pa.Table.from_batches([rows for rows, _ in pieces], self.layout.schema)
        return rows, sum((tallies for _, tallies in pieces), Counter())

    def forecasts(self, table: KeyTable, batches: Sequence[Events]) -> list[ForecastBatch]:
        """Count, and add the p and the bounds that rows would show to each piece's columns."""

        def bounded(batch: ForecastBatch) -> ForecastBatch:
            batch.columns |= (batch.before if self.layout.before else batch.after).bounded()
            return batch

        return self.count(table, batches, bounded, self.layout.wanted._replace(details=True))

    def update_many(self, table: KeyTable, events: Any) -> pa.Table:
        times = self.settings.time_format, self.settings.timezone
        batches, kept = decode_table(events, self.fields, table, *times)
        rows = self.keeping(kept).rows(table, batches)[0]
        table.sweep_if_due()
        return rows


def fields_of(settings: Settings) -> Fields:
    check_combination(settings)
    key, counts, keep = map(split, (settings.key, settings.counts, settings.keep))
    fields = Fields.of(key, settings.outcome, settings.time, settings.weight, counts, keep)
    lists = {name: split(getattr(settings, name)) for name in ("odds", "inventory")}
    numbers = {name: values_of(given) for name, given in lists.items() if given}
    return dataclasses.replace(fields, numbers=numbers)


def _stages(settings: Settings, model: Model, files: list[WatchedFile]) -> Iterator[Stage]:
    def by_outcome(name: str, **details: bool) -> ByOutcome:
        given = split(getattr(settings, name)) or ()
        return ByOutcome(name, given, model, settings.outcomes is not None, **details)

    def arguments(kind: Any) -> dict[str, Any]:
        given = {
            field.name: getattr(settings, field.name, None) for field in dataclasses.fields(kind)
        }
        return {name: value for name, value in given.items() if value is not None}

    before = settings.emit == "before"
    for name in ("odds", "alarm") if model.open else ():
        if getattr(settings, name):
            raise UrnstreamError(f"--{name} needs all of a key's outcomes known. Leave out --open.")
    if settings.quotes:
        stale = Span.duration(settings.stale, "stale") if settings.stale else None
        columns = by_outcome("inventory") if settings.inventory else None
        yield (quotes := QuoteStage(Terms(**arguments(Terms)), before, stale, columns))
        read = partial(_read_inventory, quotes, settings.encoding or "utf-8", model)
        files.append(WatchedFile(settings.inventory_file, read))
    if settings.odds:
        if settings.counts and settings.market_prior == "learn":
            raise UrnstreamError("A learned --market-prior needs single events, not --counts.")
        yield OddsStage(by_outcome("odds"), **arguments(OddsStage))
    if settings.alarm:
        yield AlarmStage(by_outcome("alarm", columns=False), settings.alarm_level, before)


def _read_inventory(stage: QuoteStage, encoding: str, model: Model, path: str) -> None:
    table, locate = read_table(path, encoding, ["key", "outcome", "position"], [])
    stage.inventory = Inventory(table, locate, None if model.markets else model.outcomes)


def read_markets(table: KeyTable, encoding: str, path: str) -> None:
    table.set_markets(*read_table(path, encoding, listings.COLUMNS, listings.OPTIONAL_COLUMNS))


def table_job(model: Model, key: Any, outcome: str, options: Mapping[str, Any]) -> Job:
    """The job of `update_many` or of Spark's `forecasts`, where a name may hold a comma."""
    given = {"key": key, "outcome": None if options.get("counts") else outcome, **options}
    for name, value in given.items():
        if name in ("key", "counts", "keep"):
            given[name] = (value,) if isinstance(value, str) else tuple(map(str, value or ()))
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
