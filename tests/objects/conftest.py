from contextlib import ExitStack

import pytest

from faulty_proxy import faulty_proxy
from object_store import NoStore, any_store
from support import skip_unless_required


@pytest.fixture(scope="package")
def store():
    with ExitStack() as stack:
        try:
            found = stack.enter_context(any_store())
        except NoStore as reason:
            skip_unless_required("REQUIRE_S3", reason)
        yield found


@pytest.fixture
def prefix(store):
    return store.new_prefix()


@pytest.fixture
def proxy(store, monkeypatch):
    """The product goes through it. `store` itself does not."""
    with faulty_proxy(store.endpoint) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
        yield server
