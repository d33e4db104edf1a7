"""Opening the state, the source and the sinks at one checkpoint."""

import logging
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from urnstream import checkpoint, plugins
from urnstream.checkpoint import DamagedCheckpoint, Header
from urnstream.contract import Uncommitted
from urnstream.errors import UrnstreamError, listed, quoted
from urnstream.events import Fields
from urnstream.feed import Feed
from urnstream.outputs import Outputs, written_paths
from urnstream.rows import event_schema
from urnstream.settings import Settings, split
from urnstream.state import DirichletState
from urnstream.store import Store

log = logging.getLogger("urnstream")


@dataclass(frozen=True)
class Opened:
    """Everything that the loop needs, at the same position."""

    state: DirichletState
    feed: Feed
    outputs: Outputs
    schema: pa.Schema
    store: Store | None
    header: Header
    """The start of this run, as a checkpoint would describe it."""


def recover(settings: Settings, follow: bool, cleanup: ExitStack) -> Opened:
    """Open at the newest checkpoint that is sound and was committed, or at the start."""
    plugins.check_tables(settings.connectors)
    if not settings.state:
        return _open(settings, follow, None, None, cleanup)
    store = Store(Path(settings.state))
    cleanup.callback(store.close)
    damage: UrnstreamError | None = None
    for path in store.newest_first():
        try:
            if damage:
                _require_repeatable(settings, checkpoint.read_header(path), damage)
            opened = _open(settings, follow, store, path, cleanup)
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
    return _open(settings, follow, store, None, cleanup)


def _require_repeatable(settings: Settings, earlier: Header, damage: UrnstreamError) -> None:
    """Going back is safe only if the lost stretch can be read again and its rows taken back."""
    if earlier.inputs != settings.inputs or "-" in (*settings.inputs, settings.output):
        raise UrnstreamError(
            f"{damage} The one before it was reading {listed(earlier.inputs)}, and this run cannot "
            "repeat what followed exactly. Run on those inputs with a file or Kafka output, "
            "or delete the damaged file to go on regardless."
        )


def _open(
    settings: Settings, follow: bool, store: Store | None, path: Path | None, cleanup: ExitStack
) -> Opened:
    saved = checkpoint.read_header(path) if path else None
    given = settings.model()
    if saved and not saved.keys and not _same_job(settings, saved):
        saved = path = None  # nothing was counted, so a first attempt's mistakes bind nobody
    fields = _fields(settings, saved.fields if saved else {})
    with ExitStack() as opening:
        feed = Feed(settings, fields, written_paths(settings), follow)
        opening.callback(feed.source.close)
        outputs = Outputs(settings, continues=bool(saved and saved.keys))
        opening.callback(outputs.close)
        position = saved.sources.get(feed.source.name) if saved else None

        known = saved.settings["outcomes"] if saved else []
        if "outcomes" not in given and not follow:
            given["outcomes"] = feed.find_outcomes(known, position)
        elif "outcomes" not in given and not known:
            raise UrnstreamError("A live source needs its labels named. Give --outcomes a,b,c.")
        state = DirichletState.load(path, **given) if path else DirichletState(**given)
        if known and (added := set(state.outcomes) - set(known)):
            log.warning("The state gains the outcomes %s.", listed(sorted(added)))
        if state.model.timed and fields.time is None:
            raise UrnstreamError("A half-life in time needs the events' times. Give --time COL.")
        if saved and saved.settings == state.model.settings():
            state.records.changed[:] = False

        timed, wide = fields.time is not None, settings.layout == "wide"
        schema = event_schema(state.model, timed=timed, wide=wide)
        feed.source.open(position)
        outputs.open(schema, saved.sinks if saved else {})
        if store:
            store.continue_from(path, saved)
        cleanup.push(opening.pop_all())
    header = Header(
        settings=state.model.settings(),
        keys=len(state),
        fields=asdict(fields),
        inputs=settings.inputs,
        sources=saved.sources if saved else {},
        sinks=saved.sinks if saved else {},
    )
    return Opened(state, feed, outputs, schema, store, header)


def _given_fields(settings: Settings) -> dict[str, Any]:
    key = None if settings.key is None else [str(name) for name in split(settings.key) or ()]
    given = {"key": key} | {role: getattr(settings, role) for role in ("outcome", "time", "weight")}
    return {role: name for role, name in given.items() if name is not None}


def _same_job(settings: Settings, saved: Header) -> bool:
    model = DirichletState(**saved.settings).model
    changed = DirichletState(**model.settings_with(settings.model())).model
    return changed == model and saved.fields | _given_fields(settings) == saved.fields


def _fields(settings: Settings, saved: dict[str, Any]) -> Fields:
    """The columns to read: those that the state was built from, unless it is new."""
    given = _given_fields(settings)
    for role in given.keys() & saved.keys() - {"time"}:
        if str(given[role]).casefold() != str(saved[role]).casefold():
            raise UrnstreamError(
                f"The state was counted with --{role} {quoted(saved[role])}, not "
                f"{quoted(given[role])}. Use another --state. If the column has only been renamed, "
                f"`urnstream merge {settings.state} -o DIR` makes a copy that takes any."
            )
    names = {"key": [], **saved, **given}
    if "outcome" not in names:
        raise UrnstreamError("Which column says what happened? Give --outcome COL.")
    return Fields(**names)
