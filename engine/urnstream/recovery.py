"""Opening the state, the source and the sinks at one checkpoint."""

import dataclasses
import logging
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from urnstream import checkpoint, plugins
from urnstream.checkpoint import DamagedCheckpoint, Header
from urnstream.contract import Position, Uncommitted
from urnstream.errors import UrnstreamError, listed, quoted
from urnstream.events import Fields
from urnstream.feed import Feed
from urnstream.labels import SINGLE_KEY, TEXT
from urnstream.markets.columns import column_names
from urnstream.markets.stage import Signals
from urnstream.model import Model
from urnstream.outputs import Outputs, written_paths
from urnstream.rows import Form
from urnstream.saved import header_of
from urnstream.settings import Settings, in_panels, split
from urnstream.side_files import WatchedFile
from urnstream.state import DirichletState
from urnstream.store import Store

_INHERITED = (
    *("key", "outcome", "time", "weight", "time_format", "timezone", "decimal"),
    *("counts", "outcomes", "markets", "open", "emit", "layout", "top", "keep"),
    *in_panels("Quotes", "Odds"),
)


log = logging.getLogger("urnstream")


@dataclass(frozen=True)
class Opened:
    """Everything that the loop needs, at the same position."""

    settings: Settings
    """With what they inherit from the checkpoint."""
    state: DirichletState
    feed: Feed
    outputs: Outputs
    files: list[WatchedFile]
    form: Form
    schema: pa.Schema
    store: Store | None
    header: Header
    """The start of this run, as a checkpoint would describe it."""

    def may_end_idle(self, position: Position, rejected: int) -> bool:
        """Whether a replay that accepted nothing only went on with input that counted before."""
        known = self.header.sources.get(self.feed.source.name, {})
        new_input = self.feed.piped or position.keys() - known.keys()
        return self.header.counted and not (rejected and new_input)


def recover(settings: Settings, follow: bool, stop: Event, cleanup: ExitStack) -> Opened:
    """Open at the newest checkpoint that is sound and was committed, or at the start."""
    plugins.check_tables(settings.connectors)
    if not settings.state:
        return _open(settings, follow, stop, None, None, cleanup)
    store = Store(Path(settings.state))
    cleanup.callback(store.close)
    damage: UrnstreamError | None = None
    for path in store.newest_first():
        try:
            if damage:
                _require_repeatable(settings, checkpoint.read_header(path), damage)
            opened = _open(settings, follow, stop, store, path, cleanup)
        except DamagedCheckpoint as error:
            damage = damage or error
        except Uncommitted:
            continue
        else:
            if damage:
                log.warning("%s Going on from %s.", damage, path.name)
            return opened
    if damage:
        raise damage
    return _open(settings, follow, stop, store, None, cleanup)


def _require_repeatable(settings: Settings, earlier: Header, damage: UrnstreamError) -> None:
    """Going back is safe only if the lost stretch can be read again and its rows taken back."""
    if earlier.inputs != settings.inputs or "-" in (*settings.inputs, settings.output):
        raise UrnstreamError(
            f"{damage} The one before it was reading {listed(earlier.inputs)}, and this run cannot "
            "repeat what followed exactly. Run on those inputs with a file or Kafka output, "
            "or delete the damaged file to go on regardless."
        )


def _open(
    settings: Settings,
    follow: bool,
    stop: Event,
    store: Store | None,
    path: Path | None,
    cleanup: ExitStack,
) -> Opened:
    saved = checkpoint.read_header(path) if path else None
    if saved and not saved.counted and not _same_job(settings, saved):
        saved = path = None  # nothing was counted, so a first attempt's mistakes bind nobody
    settings = _inherit(settings, saved.job if saved else {})
    if settings.sort and (follow or not settings.time):
        raise UrnstreamError(
            "--sort needs a replay, and its times. Give --time COL, or leave it out."
        )
    given, fields = settings.model(), _fields(settings)
    with ExitStack() as opening:
        feed = Feed(settings, fields, written_paths(settings), follow)
        opening.callback(feed.source.close)
        outputs = Outputs(settings, continues=bool(saved and saved.counted))
        opening.callback(outputs.close)
        position = saved.sources.get(feed.source.name) if saved else None

        known = saved.settings["outcomes"] if saved else []
        finds = settings.finds_outcomes() and not (follow or (saved and saved.settings["markets"]))
        if finds:
            named = list(given["prior"]) if isinstance(given.get("prior"), dict) else []
            given["outcomes"] = feed.find_outcomes(known or sorted(named), position, stop)
        elif settings.finds_outcomes() and not saved:
            raise UrnstreamError("A live source needs its labels named. Give --outcomes a,b,c.")
        state = DirichletState.load(path, **given) if path else DirichletState(**given)
        if known and (added := set(state.outcomes) - set(known)):
            log.warning("The state gains the outcomes %s.", listed(sorted(added)))
        if len(state) and not fields.key and SINGLE_KEY not in state:
            raise UrnstreamError("The state has keys of its own. Give their columns in --key.")
        fields.check(state.model)
        if saved and saved.settings == state.model.settings():
            state.records.changed[:] = False
        files = [
            WatchedFile(settings.markets, partial(state.set_markets, encoding=settings.encoding))
        ]

        form = Form.checked(state.model, settings.emit, settings.layout, settings.top)
        if any(
            getattr(settings, name) not in (None, False) for name in in_panels("Quotes", "Odds")
        ):
            signals = Signals(settings, state.model)
            form = dataclasses.replace(form, stage=signals)
            files.append(signals.file)
        kept = [pa.field(name, TEXT) for name in fields.keep]
        schema = form.schema(state.model, fields.time is not None, kept)
        schema = schema.with_metadata({"urnstream": repr(form)})
        if not finds:
            feed.reader.open(position)
        outputs.open(schema, saved.sinks if saved else {})
        if store:
            store.continue_from(path, saved)
        cleanup.push(opening.pop_all())
    header = replace(
        header_of(state.records),
        counted=bool(saved and saved.counted),
        job=_job(settings),
        inputs=settings.inputs,
        sources=saved.sources if saved else {},
        sinks=saved.sinks if saved else {},
    )
    return Opened(settings, state, feed, outputs, files, form, schema, store, header)


def _job(settings: Settings) -> dict[str, Any]:
    given = {name: getattr(settings, name) for name in _INHERITED}
    given |= {name: split(given[name]) for name in ("key", "outcomes", "counts", "keep")}
    return {name: value for name, value in given.items() if value is not None}


def _same_job(settings: Settings, saved: Header) -> bool:
    model = Model.checked(saved.settings)
    changed = Model.checked(model.settings_with(settings.model()))
    return changed == model and saved.job | _job(settings) == saved.job


def _inherit(settings: Settings, job: dict[str, Any]) -> Settings:
    given = _job(settings)
    for role in given.keys() & {"key", "outcome", "weight"} if job else ():
        if str(given[role] or None).casefold() != str(job.get(role) or None).casefold():
            raise UrnstreamError(
                f"The state was counted with --{role} {quoted(job.get(role))}, not "
                f"{quoted(given[role])}. Use another --state. If the column has only been renamed, "
                f"`urnstream merge {settings.state} -o DIR` makes a copy that takes any."
            )
    if job.get("outcomes") != (job | given).get("outcomes"):
        _require_same_pairing(job, given)
    if settings.quotes is False:
        quoting = in_panels("Quotes").keys() - {"alarm", "alarm_level"}
        job = {name: value for name, value in job.items() if name not in quoting}
    return replace(settings, **job | given)


def _require_same_pairing(job: dict[str, Any], given: dict[str, Any]) -> None:
    """Lists that go with the outcomes by position must be given afresh when those move."""
    for name in job.keys() & {"counts", "odds", "inventory", "alarm"}:
        if given.get(name, job[name]) == job[name] and "=" not in str(job[name]):
            raise UrnstreamError(
                f"The outcomes have changed, and --{name} {quoted(job[name])} goes with their old "
                f"order. Give --{name} in the new one."
            )


def _fields(settings: Settings) -> Fields:
    key, counts, keep = map(split, (settings.key, settings.counts, settings.keep))
    if counts and settings.outcome:
        raise UrnstreamError("Rows hold either an --outcome or --counts. Give only one.")
    fields = Fields.of(key, settings.outcome, settings.time, settings.weight, counts, keep)
    numbers = column_names(settings.odds) + column_names(settings.inventory)
    return dataclasses.replace(fields, numbers=numbers)
