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
