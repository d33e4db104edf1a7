import pytest


@pytest.fixture(autouse=True)
def _no_token(monkeypatch):
    monkeypatch.delenv("URNSTREAM_TOKEN", raising=False)
