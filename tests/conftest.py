import pytest

pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # One worker takes all the tests that need a broker or a bucket, so that only one is started.
    for item in items:
        if "_first_broker" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("kafka"))
        elif item.path.parent.name == "objects":
            item.add_marker(pytest.mark.xdist_group("objects"))
