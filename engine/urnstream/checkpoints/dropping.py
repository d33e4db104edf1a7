"""Removing keys from a saved state for good."""

import hashlib
from collections.abc import Sequence
from contextlib import closing

from msgspec.structs import replace

from urnstream.base.durable import Location
from urnstream.checkpoints import format as checkpoint
from urnstream.checkpoints.format import DamagedCheckpoint, Header
from urnstream.checkpoints.store import ABANDONED, Store
from urnstream.state.dirichlet import DirichletState


def drop_saved(path: Location, keys: Sequence[str]) -> list[str]:
    """Drop keys from a state's folder or file, and give those that any checkpoint held.

    A run may have to go back one commit, so the last two are rewritten, each whole and the newest
    first. Only then are the others deleted. So a crash leaves a sound state, to drop from again.
    """
    if checkpoint.newest(path) == path:
        checkpoint.read_header(path)
        if not checkpoint.numbers_in(path.parent) or not path.name.startswith("checkpoint-"):
            return _rewrite(path, keys)[1]
        path = path.parent  # the run's other checkpoints hold the keys too
    with closing(Store(path)) as store:
        found: set[str] = set()
        commits: list[tuple[object, object]] = []
        paths = store.newest_first()
        while paths and len(commits) < 2:
            store.confirm()
            try:
                header, dropped = _rewrite(paths[0], keys)
            except DamagedCheckpoint:
                if not commits:
                    raise
                break  # no run could go back to it
            found.update(dropped)
            paths.pop(0)
            if (header.sources, header.sinks) not in commits:
                commits.append((header.sources, header.sinks))
        for unneeded in (*paths, *path.glob(ABANDONED), *path.glob(".checkpoint-*")):
            unneeded.unlink()
    return [key for key in keys if key in found]


def key_hash(key: str) -> str:
    """Stands for a dropped key, whose text must not be kept."""
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:16]


def _rewrite(file: Location, keys: Sequence[str]) -> tuple[Header, list[str]]:
    header, state = checkpoint.read_header(file), DirichletState.load(file)
    dropped = state.drop(*keys)
    if dropped:
        drop = {"keys": sorted(map(key_hash, dropped)), "sources": header.sources}
        header = replace(header, drops=[*header.drops, drop])
    if dropped or header.base is not None:
        header = replace(header, keys=len(state.table), base=None)
        checkpoint.write(file, header, state.table.blocks(), new=False)
    return header, dropped
