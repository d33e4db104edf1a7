"""Avro, Protobuf and JSON Schema in Confluent's framing. tests/kafka has them on real servers."""

import json
import random
import struct
from datetime import UTC, date, datetime
from decimal import Decimal
from io import BytesIO
from uuid import UUID

import fastavro
import pyarrow as pa
import pytest

from kafka_support import avro_message, avro_record
from urnstream.contract import Nested
from urnstream_connectors.formats.avro_reader import AvroReader
from urnstream_connectors.formats.avro_rows import AvroRows
from urnstream_connectors.formats.framing import FramedRecords, Schema

MOMENT = datetime(2021, 3, 24, 17, 5, 0, 500_000, UTC)
ID = "12345678-1234-5678-1234-567812345678"


def logical(kind, name, **details):
    return {"type": kind, "logicalType": name, **details}


def parse(columns, messages, *schemas):
    known = [s if isinstance(s, Schema) else Schema("AVRO", json.dumps(s), {}) for s in schemas]
    table, unreadable = FramedRecords(columns, dict(enumerate(known, 1)).get).parse(messages)
    assert set(table.schema.types) == {pa.string()}
    return table.to_pydict(), unreadable


@pytest.mark.parametrize("bulk", [True, False])
@pytest.mark.parametrize(
    ("kind", "value", "text"),
    [
        ("string", "é", "é"),
        (["null", "long"], -(2**62) - 1, "-4611686018427387905"),
        (["string", "null"], None, None),
        ("boolean", True, "true"),
        ("float", 2.1, "2.1"),
        ("double", 3.0, "3"),
        ("double", float("nan"), None),
        ({"type": "enum", "name": "Side", "symbols": ["H", "A"]}, "A", "A"),
        (logical("long", "timestamp-millis"), MOMENT, "2021-03-24T17:05:00.500Z"),
        (logical("long", "timestamp-micros"), MOMENT, "2021-03-24T17:05:00.500000Z"),
        (logical("long", "timestamp-nanos"), 1, "1970-01-01T00:00:00.000000001Z"),
        (logical("long", "local-timestamp-millis"), 0, "1970-01-01T00:00:00.000"),
        (logical("int", "date"), date(2021, 3, 24), "2021-03-24"),
        (logical("string", "uuid"), UUID(ID), ID),
        (logical("bytes", "decimal", precision=5, scale=2), Decimal("-1.50"), "-1.50"),
        (["null", "string", "long"], 7, "7"),
        ("bytes", b"\xff", "/w=="),
    ],
)
def test_an_avro_value_has_one_spelling_whichever_library_reads_it(kind, value, text, bulk):
    other = "bytes" if bulk else {"type": "fixed", "name": "Two", "size": 2}
    never = logical("long", "timestamp-millis")
    schema = avro_record(
        "Event", a=["null", avro_record("Inner", b=kind)], other=other, until=never
    )
    rest = {"other": b"\xff\xfe", "until": 2**63 - 1}
    messages = [avro_message(1, schema, {"a": inner} | rest) for inner in ({"b": value}, None)]
    expected = {"a.b": [text, None], "absent": [None, None]}
    assert parse(["a.b", "absent"], messages, schema) == (expected, {})
    quick = AvroReader(Schema("AVRO", json.dumps(schema), {}), ["a.b"]).columns(messages)
    assert bool(quick) == (bulk and "bytes" not in str(kind) and value != 7)


@pytest.mark.parametrize("last", ["long", ["null", "Event"]])
def test_a_broken_avro_message_harms_no_other(last):
    schema = avro_record("Event", key="string", more={"type": "array", "items": "long"}, last=last)
    good = avro_message(1, schema, {"key": "k", "more": [1], "last": 0 if last == "long" else None})
    frame, rng = good[:5], random.Random(0)
    bad = [good[:-1], good + b"x", frame, frame + b"\x02\xff\0\0", frame + b"\xfe" * 8 + b"\x7f"]
    bad += [frame + b"\0\0\x02" * 100_000, *(frame + rng.randbytes(30) for _ in range(50))]
    found, unreadable = parse(["key"], [m for broken in bad for m in (good, broken)], schema)
    assert found["key"][::2] == ["k"] * len(bad)
    assert sorted(unreadable) == [*range(1, 2 * len(bad), 2)]
    assert all("does not fit its schema, 1" in reason for reason in unreadable.values())
    assert len(parse(["key"], bad[:1], schema)[1]) == 1


def test_versions_formats_and_strangers_keep_their_order():
    old, new = avro_record("Event", n="int"), avro_record("Event", extra="string", n="double")
    messages = [
        avro_message(2, new, {"extra": "x", "n": 0.5}),
        avro_message(1, old, {"n": 1}),
        b'{"n": 2}',
    ]
    messages += [
        b'\0\0\0\0\x03{"n": 3}',
        avro_message(9, old, {"n": 4}),
        avro_message(1, old, {"n": 5}),
        b"",
    ]
    messages += [avro_message(4, old, {"n": 7})]
    found, unreadable = parse(["n", "extra"], messages, old, new, Schema("JSON", "{}", {}), "nil")
    assert found == {
        "n": ["0.5", "1", "2", "3", None, "5", None, None],
        "extra": ["x", *[None] * 7],
    }
    assert sorted(unreadable) == [4, 6, 7]
    assert "no schema 9" in unreadable[4]
    assert "Schema 4 cannot be used" in unreadable[7]


def test_an_array_is_json_text_for_those_who_ask_and_a_reject_for_others():
    schema = avro_record("Event", rc={"type": "array", "items": avro_record("Runner", ltp="float")})
    messages = [avro_message(1, schema, {"rc": [{"ltp": 2.1}]})]
    assert parse([Nested("rc")], messages, schema) == ({"rc": ['[{"ltp":2.1}]']}, {})
    assert "array" in parse(["rc"], messages, schema)[1][0]


PROTO = """syntax = "proto3";
import "google/protobuf/timestamp.proto";
import "shared/side.proto";
message First { string key = 1; }
message Second {
  map<string, int32> tags = 1;
  message Bet {
    string key = 1; Side side = 2; optional int64 size = 3; float odds = 4;
    google.protobuf.Timestamp at = 5; repeated Bet legs = 6;
  }
}"""
SIDE = {"shared/side.proto": 'syntax = "proto3"; enum Side { HOME = 0; AWAY = 1; }'}


def test_protobuf_from_bytes_written_by_hand():
    frame, bet = b"\0\0\0\0\x01", b"\x04\x02\x00"
    full = b"\x0a\x01b\x10\x01\x18\x00\x25" + struct.pack("<f", 2.1) + b"\x2a\x02\x08\x3c"
    bodies = [
        b"\0\x0a\x01a",
        bet + full + b"\x32\x03\x0a\x01c",
        bet,
        b"\x02\x02\x0a\x05\x0a\x01x\x10\x07",
    ]
    bodies += [bet + b"\x0a\x09a", b"\x02\x08", b"", b"\x01"]
    columns = ["key", "side", "size", "odds", "at", "tags.x", Nested("legs")]
    found, unreadable = parse(columns, [frame + b for b in bodies], Schema("PROTOBUF", PROTO, SIDE))
    legs = '[{"key":"c","side":"HOME","odds":0,"legs":[]}]'
    assert [*zip(*found.values(), strict=True)][:4] == [
        ("a", None, None, None, None, None, None),
        ("b", "AWAY", "0", "2.1", "1970-01-01T00:01:00Z", None, legs),
        ("", "HOME", None, "0", None, None, "[]"),
        (None, None, None, None, None, "7", None),
    ]
    assert sorted(unreadable) == [4, 5, 6, 7]


def test_a_protobuf_import_cannot_name_a_file_elsewhere(tmp_path):
    schema = Schema("PROTOBUF", PROTO, {str(tmp_path / "side.proto"): ""})
    assert "relative path" in parse(["key"], [b"\0\0\0\0\x01\0"], schema)[1][0]
    assert not [*tmp_path.iterdir()]


def test_rows_as_avro():
    columns = {
        "key": pa.array(["x", "é", None], pa.large_string()),
        "p_1-0": [0, 0.1, float("nan")],
    }
    columns |= {"seq": pa.array([0, 1, 2], pa.int32()), "alarm": [False, True, None]}
    columns["time"] = pa.array([None, MOMENT, None], pa.timestamp("ns", "UTC"))
    rows = pa.record_batch(columns)[1:]
    encoder = AvroRows(rows.schema)
    schema = json.loads(encoder.schema)
    assert [fastavro.schemaless_reader(BytesIO(m), schema) for m in encoder.encode(rows)] == [
        {"key": "é", "p_1_0": 0.1, "seq": 1, "alarm": True, "time": MOMENT},
        {"key": None, "p_1_0": None, "seq": 2, "alarm": None, "time": None},
    ]
    assert schema["fields"][1]["doc"] == "p_1-0"


def test_a_framed_json_text_that_is_cut_short_harms_no_other():
    records = FramedRecords([], lambda _: Schema("JSON", "{}", {}))
    texts, failures = records.whole([b'\0\0\0\0\1"cut', b'\0\0\0\0\1"whole"'])
    assert (texts, list(failures)) == ([None, b"whole"], [0])
