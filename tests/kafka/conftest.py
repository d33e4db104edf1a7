import os
from contextlib import ExitStack

import pytest

from broker import NoBroker, any_broker, local_broker


def _enter(stack, broker, *arguments):
    try:
        return stack.enter_context(broker(*arguments))
    except NoBroker as reason:
        (pytest.fail if os.environ.get("REQUIRE_KAFKA") else pytest.skip)(str(reason))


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


@pytest.fixture(scope="module")
def forgetful_broker(_first_broker):
    """The address of one that forgets a quiet transactional id in two seconds, not a week."""
    changes = {
        "transactional.id.expiration.ms": 2000,
        "transaction.remove.expired.transaction.cleanup.interval.ms": 500,
    }
    with ExitStack() as stack:
        yield _enter(stack, local_broker, changes).address


@pytest.fixture(params=["kafka-python", "confluent-kafka"])
def client(request):
    return request.param
