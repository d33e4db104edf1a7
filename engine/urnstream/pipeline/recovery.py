"""Opening the state, the source and the sinks at one checkpoint."""

import logging
import shlex
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from threading import Event

from msgspec.structs import replace

from urnstream import plugins
from urnstream.base.durable import Location, location
from urnstream.base.errors import UrnstreamError, listed
from urnstream.base.labels import SINGLE_KEY
from urnstream.checkpoints import format as checkpoint
from urnstream.checkpoints.format import DamagedCheckpoint, Header
from urnstream.checkpoints.saving import header_of
from urnstream.checkpoints.store import Store
from urnstream.contract import Position, Source, Uncommitted
from urnstream.markets.position_stage import keys_with_positions
from urnstream.pipeline import drops
from urnstream.pipeline.destinations import lock_outputs, written_paths
from urnstream.pipeline.feed import Feed
from urnstream.pipeline.inheritance import (
    inherit,
    inheritable,
    require_same_settlement,
    row_settings,
    same_job,
)
from urnstream.pipeline.job import Job, fields_of, read_markets
from urnstream.pipeline.outputs import Outputs
from urnstream.pipeline.settings import Settings
from urnstream.pipeline.side_files import WatchedFile
from urnstream.state.dirichlet import DirichletState

log = logging.getLogger("urnstream")

Bound = Callable[[Callable[..., Feed], Header | None], tuple[Feed, list[str]]]
"""Makes and opens a feed that ends early, and gives the outcomes to count it with."""


@dataclass(frozen=True)
class Recovered:
    """Everything that the loop needs, at the same position."""

    job: Job
    """Its settings include what they inherit from the checkpoint."""
    state: DirichletState
    feed: Feed
    outputs: Outputs
    files: list[WatchedFile]
    store: Store | None
    header: Header
    """The start of this run, as a checkpoint would describe it."""
    began: float
    """By `time.monotonic`, before the pass that finds the outcomes."""

    def check_input(self, position: Position) -> None:
        """Raise if the output already holds rows of the input up to this position."""
        self.outputs.check_input(self.header.sources | {self.feed.source.name: position})

    def may_end_idle(self, position: Position, rejected: int) -> bool:
        """Whether a replay that accepted nothing only went on with input that counted before."""
        known = self.header.sources.get(self.feed.source.name, {})
        new_input = self.feed.piped or position.keys() - known.keys()
        return self.header.counted and not (rejected and new_input)


def recover(
    settings: Settings,
    stop: Event,
    cleanup: ExitStack,
    *,
    follow: bool = False,
    scored: bool = False,
    bound: Bound | None = None,
) -> Recovered:
    """Open at the newest checkpoint that is sound and was committed, or at the start."""
    plugins.check_tables(settings.connectors)
    open_at = partial(_open, settings, follow, scored, bound, stop, cleanup)
    if not settings.state:
        return open_at(None, None)
    lock_outputs(settings, cleanup)
    store = Store(location(settings.state))
    cleanup.callback(store.close)
    damage: UrnstreamError | None = None
    paths = store.newest_first()
    for path in paths:
        try:
            if damage:
                _require_repeatable(settings, checkpoint.read_header(path), damage)
            opened = open_at(store, path)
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
    # Only the very first checkpoint has the empty state before it.
    if paths and checkpoint.number_of(paths[-1]) > 1:
        raise UrnstreamError(
            f"The output lacks the last rows of every checkpoint in {settings.state}, so it has "
            "lost rows that it had committed. Restore it, or give a new output."
        )
    return open_at(store, None)


def _require_repeatable(settings: Settings, earlier: Header, damage: UrnstreamError) -> None:
    """Going back is safe only if the lost stretch can be read again and its rows taken back."""
    if earlier.inputs != settings.inputs or "-" in (*settings.inputs, settings.output):
        raise UrnstreamError(
            f"{damage} The one before it was reading {listed(earlier.inputs)}, and this run cannot "
            "repeat what followed exactly. Run on those inputs with a file or Kafka output, "
            "or delete the damaged file to go on regardless."
        )


def _require_start(settings: Settings, source: Source) -> None:
    """For a state whose counts came from elsewhere. An archive and its topic often overlap."""
    if source.name != "kafka" or "start" in settings.connectors.get("kafka", {}):
        return
    source.open(None)
    lag = getattr(source, "lag", lambda: None)()
    if lag is None or lag.amount:
        raise UrnstreamError(
            f"{settings.state} has counted other input, and {listed(settings.inputs)} may hold the "
            "same events. Say where the new ones begin, as in --set kafka.start=2026-03-01T00:00Z, "
            "or give --set kafka.start=earliest if they are all new."
        )


def _require_new_files(settings: Settings, saved: Header) -> None:
    """For a state that turns from a topic to files, which may be that topic's archive."""
    # A merged state does not know what it read last.
    last = {plugins.scheme_of(target) for target in saved.inputs} or saved.sources.keys()
    if "kafka" in last and "new" not in settings.connectors.get("file", {}):
        raise UrnstreamError(
            f"{settings.state} has counted a topic, and {listed(settings.inputs)} may hold the "
            "same events. Leave out any archive of the topic. If the events are all new, give "
            f"--set {shlex.quote('file.new=' + ','.join(settings.inputs))}."
        )


def _open(
    settings: Settings,
    follow: bool,
    scored: bool,
    bound: Bound | None,
    stop: Event,
    cleanup: ExitStack,
    store: Store | None,
    path: Location | None,
) -> Recovered:
    began, saved = time.monotonic(), checkpoint.read_header(path) if path else None
    if saved and not saved.counted and not same_job(settings, saved):
        saved = path = None  # nothing was counted, so the earlier settings need not be kept
    encoding_given = settings.encoding is not None
    inherited = inheritable(settings := inherit(settings, saved, follow))
    settings = replace(settings, sort=None) if follow else settings
    if saved and settings.context is None:  # the state keeps these, and the feed must read them
        settings = replace(settings, context=saved.settings.get("context"))
    given, fields = settings.model(), fields_of(settings)
    with ExitStack() as opening:
        written = written_paths(settings)
        outputs = Outputs(
            settings, continues=bool(saved and saved.counted), merged=bool(saved and not saved.job)
        )
        opening.callback(outputs.close)
        new_feed = partial(
            Feed,
            *(settings, fields, written, follow),
            positions="saved" if store else "compared" if outputs.checks_input else "discarded",
            state=location(settings.state) if settings.state else None,
            encoding_inherited=not encoding_given,
        )
        feed, labels = bound(new_feed, saved) if bound else (new_feed(), [])
        opening.callback(feed.source.close)
        position = saved.sources.get(feed.source.name) if saved else None
        if saved and saved.keys and not (position or bound):
            _require_start(settings, feed.source)
        if saved and saved.keys and feed.source.name == "file" and not (feed.piped or bound):
            _require_new_files(settings, saved)

        known = saved.settings["outcomes"] if saved else []
        finds = settings.finds_outcomes() and not (follow or (saved and saved.settings["markets"]))
        if finds:
            named = list(given["prior"]) if isinstance(given.get("prior"), dict) else []
            given["outcomes"] = labels or feed.find_outcomes(known or sorted(named), position, stop)
        elif settings.finds_outcomes() and not saved:
            raise UrnstreamError("A live source needs its labels named. Give --outcomes a,b,c.")
        state = DirichletState.load(path, **given) if path else DirichletState(**given)
        if known and (added := set(state.outcomes) - set(known)):
            log.warning(
                "The state gains the outcomes %s. Any records of them that earlier runs set aside "
                "are not read again; to count those too, replay into a new state.",
                listed(sorted(added)),
            )
        if len(state) and not fields.key and SINGLE_KEY not in state:
            raise UrnstreamError("The state has keys of its own. Give their columns in --key.")
        if saved and keys_with_positions(state.table.stages):
            require_same_settlement(saved.job, settings)
        job = Job.of(settings, state.model, live=follow, scored=scored)
        if saved and saved.settings == state.model.settings():
            state.table.take_changed()
        read = partial(read_markets, state.table, settings.encoding or "utf-8")
        markets = WatchedFile(settings.markets, read)
        schema = job.layout.schema.with_metadata({"urnstream": job.layout.fingerprint})
        if not finds:
            feed.reader.open(position)
        dropped = drops.recorded(saved.drops if saved else [], feed.source.name)
        outputs.declare(row_settings(settings, state.model) | {"drops": dropped})
        outputs.open(schema, saved.sinks if saved else {})
        sources = saved.sources if saved else {}
        outputs.check_input(sources | {feed.source.name: feed.reader.position()})
        if store:
            store.continue_from(path, saved)
        state.table.running = True
        opening.callback(setattr, state.table, "running", False)
        cleanup.push(opening.pop_all())
    header = replace(
        header_of(state.table),
        counted=bool(saved and saved.counted),
        job=inherited,
        inputs=settings.inputs,
        sources=sources,
        sinks=saved.sinks if saved else {},
        drops=saved.drops if saved else [],
    )
    return Recovered(job, state, feed, outputs, [markets, *job.stages.files], store, header, began)
