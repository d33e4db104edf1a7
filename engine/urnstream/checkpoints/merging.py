"""Merging saved states, with the positions that they have read to."""

import logging
from collections.abc import Sequence
from contextlib import closing

from msgspec.structs import replace

from urnstream import plugins
from urnstream.base.durable import Location
from urnstream.base.errors import UrnstreamError, as_typed
from urnstream.checkpoints import format as checkpoint
from urnstream.checkpoints.kinds import Kind
from urnstream.checkpoints.ownership import require_replaceable, require_state_folder
from urnstream.checkpoints.saving import header_of
from urnstream.checkpoints.store import Store
from urnstream.contract import Position
from urnstream.state.dirichlet import DirichletState

log = logging.getLogger("urnstream")


def merge_saved(paths: Sequence[Location], target: Location) -> DirichletState:
    """Merge in order, under the first state's settings, into a `.parquet` file or a new folder."""
    files = [checkpoint.newest(path).resolve() for path in paths]
    if len(set(files)) < len(files):
        raise UrnstreamError("A state is named twice, and would be counted twice. Name each once.")
    if {target.resolve(), target.resolve().parent} & {*files, *(path.resolve() for path in paths)}:
        raise UrnstreamError(f"The output {target} would overwrite an input. Give a new path.")
    if target.is_dir():
        require_state_folder(target)
    else:
        require_replaceable(target, Kind.SAVED_STATE)
    headers = [checkpoint.read_header(file) for file in files]
    sources: dict[str, Position] = {}
    for path, header in zip(paths, headers, strict=True):
        for name, position in header.sources.items():
            if plugins.overlap(name, position, sources.setdefault(name, {})):
                raise UrnstreamError(
                    f"{path} has read input that an earlier state has read too, so its events "
                    "would be counted twice. Merge states that were built from different input."
                )
            sources[name] |= position

    for name in ("key", "outcome", "weight", "where"):
        # Columns may only have been named otherwise, so this is no reason to refuse.
        if len(given := {as_typed(header.job.get(name)) for header in headers if header.job}) > 1:
            log.warning(
                "The states were counted with different --%s: %s. Check that they mean the same.",
                *(name, " and ".join(sorted(given))),
            )

    outcomes = dict.fromkeys(label for header in headers for label in header.settings["outcomes"])
    state = DirichletState.load(files[0], outcomes=list(outcomes))
    for file in files[1:]:
        state.merge(DirichletState.load(file))

    header = replace(header_of(state.table), sources=sources)
    if target.suffix == ".parquet" and not target.is_dir():
        checkpoint.write(target, header, state.table.blocks(), new=False)
        return state
    with closing(Store(target)) as store:
        if store.newest_first():
            raise UrnstreamError(f"{target} already holds a state. Give a new folder.")
        store.begin(state, whole=True)(header)
    return state
