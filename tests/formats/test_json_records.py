import json

import pytest

from urnstream_connectors.formats import binary
from urnstream_connectors.formats.json_records import BULK_RECORDS, JsonRecords


@pytest.mark.parametrize("name", ['size in "', "a\\b", "a\tb"])
def test_a_field_whose_name_needs_escapes_is_read_in_a_large_batch(name):
    texts = [json.dumps({name: i}).encode() for i in range(BULK_RECORDS)]
    table, unreadable = JsonRecords([name]).parse(binary.pack(texts))
    assert table[name].to_pylist() == [str(i) for i in range(BULK_RECORDS)]
    assert not unreadable


@pytest.mark.parametrize("end", [b"", b" ", b"\n"])
def test_broken_messages_do_not_join_into_records(end):
    """End to end, the first three are three valid objects."""
    texts = [b'{"k":"a}', b'{"}', b'{"k":"b"}{"k":"c"}', *[b'{"k":"d"}'] * BULK_RECORDS]
    table, unreadable = JsonRecords(["k"]).parse(binary.pack([text + end for text in texts]))
    assert table["k"].to_pylist() == [None] * 3 + ["d"] * BULK_RECORDS
    assert sorted(unreadable) == [0, 1, 2]


@pytest.mark.parametrize("indent", [None, 1])
def test_bad_records_anywhere_in_a_long_batch_spoil_only_their_own_rows(indent):
    bad = [0, 999, 1000, 2999, 3000]
    texts = [json.dumps({"k": i}, indent=indent).encode() for i in range(3001)]
    texts = [b'{"k":}' if i in bad else text for i, text in enumerate(texts)]
    table, unreadable = JsonRecords(["k"]).parse(binary.pack(texts))
    assert table["k"].to_pylist() == [None if i in bad else str(i) for i in range(3001)]
    assert sorted(unreadable) == bad
