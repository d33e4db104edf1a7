from contextlib import ExitStack

import pytest

from broker import NoBroker, any_broker, local_broker
from kafka_support import Topic
from registry import any_registry
from support import LABELS, skip_unless_required
from urnstream_connectors.kafka import confluent_driver, python_driver, watcher


def _enter(stack, broker, *arguments):
    try:
        return stack.enter_context(broker(*arguments))
    except NoBroker as reason:
        skip_unless_required("REQUIRE_KAFKA", reason)


@pytest.fixture(scope="session")
def _first_broker():
    with ExitStack() as stack:
        yield _enter(stack, any_broker)


@pytest.fixture(scope="session")
def address(_first_broker):
    return _first_broker[0]


@pytest.fixture(scope="session")
def own_broker(_first_broker):
    """A broker that a test may stop."""
    with ExitStack() as stack:
        yield _first_broker[1] or _enter(stack, local_broker)


@pytest.fixture(scope="session")
def forgetful_broker(_first_broker):
    """One that forgets a quiet transactional id in two seconds, not a week. It restarts quickly."""
    changes = {
        "transactional.id.expiration.ms": 2000,
        "transaction.remove.expired.transaction.cleanup.interval.ms": 500,
    }
    with ExitStack() as stack:
        yield _enter(stack, local_broker, changes)


@pytest.fixture(scope="module")
def registry():
    with ExitStack() as stack:
        yield _enter(stack, any_registry)


@pytest.fixture
def client():
    return "confluent-kafka"


@pytest.fixture
def job(client):
    columns = {"key": "key", "outcome": "outcome", "outcomes": LABELS}
    return columns | {"state": "state", "kafka": {"client": client}}


@pytest.fixture
def source(address):
    return Topic(address)


@pytest.fixture
def sink(address):
    return Topic(address)


@pytest.fixture
def impatient(monkeypatch):
    """Give up on a broker after a second and a half."""
    for driver in (confluent_driver, python_driver):
        monkeypatch.setattr(driver, "ANSWER_SECONDS", 1.5)


@pytest.fixture
def watchful(monkeypatch):
    """Look for changes to a topic ten times a second."""
    monkeypatch.setattr(watcher, "_WATCH_SECONDS", 0.1)
