import socket
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

TESTS = Path(__file__).parent
SLOW_FOLDERS = ["kafka", "state", "objects", "spark"]


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def batch_rows(monkeypatch):
    """Call it with the most rows that a batch may have."""

    def limit(rows):
        for module in ("feed", "loop"):
            monkeypatch.setattr(f"urnstream.pipeline.{module}.MAX_BATCH_ROWS", rows)

    return limit


@pytest.fixture
def partial_checkpoints(monkeypatch):
    """Even a small state writes only some of its keys, and all of them over five checkpoints."""
    monkeypatch.setattr("urnstream.checkpoints.store._ALWAYS_WHOLE_KEYS", 0)
    monkeypatch.setattr("urnstream.checkpoints.store._CHECKPOINTS_PER_SWEEP", 5)


@pytest.fixture
def nowhere():
    """A host and port that refuse connections, and that no other process can take meanwhile."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def pytest_collection_modifyitems(items):
    """One worker takes a whole folder, so that its servers start and its kernels compile once.

    The slow folders begin first, so that the workers end together.
    """
    for item in items:
        if item.path.parent.parent == TESTS:
            item.add_marker(pytest.mark.xdist_group(item.path.parent.name))
    places = {TESTS / folder: place for place, folder in enumerate(SLOW_FOLDERS)}
    items.sort(key=lambda item: places.get(item.path.parent, len(places)))
