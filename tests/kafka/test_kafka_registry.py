"""Topics whose schemas are in a real registry."""

import base64
import json
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path

import fastavro
import httpx
import pytest

from kafka_support import Topic, avro_message, avro_record, by_key, register
from support import LABELS, Live, read_json_lines, stream, wait_until
from urnstream import DirichletState, UrnstreamError, replay
from urnstream_connectors.kafka import registry as registry_client

EVENTS = stream(120, keys=4)
ROWS = EVENTS.to_pylist()
EXPECTED = DirichletState(LABELS).update_many(EVENTS).to_pylist()
PLAIN = avro_record("Bet", key="string", outcome="string")
JOB = {"key": "key", "outcome": "outcome", "outcomes": LABELS, "state": "state"}
JOB["output"] = "out.jsonl"


def plain_topic(address, registry, rows):
    topic = Topic(address, 1)
    number = register(registry, topic.name, PLAIN)
    topic.send([avro_message(number, PLAIN, row) for row in rows])
    return topic


def test_three_formats_with_versions_and_references_on_one_topic(address, registry):
    topic = Topic(address, 1)
    side = {"type": "enum", "name": "Side", "symbols": LABELS}
    later = avro_record("Bet", weight="double", outcome=side, key=["null", "string"])
    proto = (
        'syntax = "proto3"; import "side.proto"; message Bet { string key = 1; Side outcome = 2; }'
    )
    sides = 'syntax = "proto3"; enum Side { H = 0; D = 1; A = 2; }'
    by_name = avro_record("Bet", weight="double", outcome="Side", key=["null", "string"])
    old = register(registry, topic.name, PLAIN)
    new = register(registry, topic.name, by_name, references={"Side": side})
    protobuf = register(registry, f"{topic.name}-p", proto, "PROTOBUF", {"side.proto": sides})
    described = register(
        registry, f"{topic.name}-j", {"$schema": "http://json-schema.org/draft-07/schema#"}, "JSON"
    )
    writers = [
        lambda row: avro_message(old, PLAIN, row),
        lambda row: avro_message(new, later, row),
        lambda row: struct.pack(
            ">bi3b2s2b", 0, protobuf, 0, 10, 2, row["key"].encode(), 16, "HDA".index(row["outcome"])
        ),
        lambda row: struct.pack(">bi", 0, described) + json.dumps(row).encode(),
    ]
    messages = [writers[n % 4](row) for n, row in enumerate(ROWS)]
    bad = [avro_message(2**31 - 1, PLAIN, ROWS[0]), messages[0][:-1]]
    topic.send([*messages[:30], *bad, *messages[30:60]])
    with pytest.raises(UrnstreamError, match=rf"schema {old} of a registry.*kafka\.registry"):
        replay(topic.url, **JOB)
    replay(topic.url, kafka={"registry": registry}, **JOB)
    topic.send(messages[60:])
    replay(topic.url, **JOB)  # which inherits the registry
    assert read_json_lines("out.jsonl") == EXPECTED
    rejects = read_json_lines("state/rejects.jsonl")
    assert [base64.b64decode(reject["text"][7:]) for reject in rejects] == bad
    assert "no schema 2147483647" in rejects[0]["reason"]


def test_arrays_are_exploded_in_json_and_avro(address, registry):
    topic = Topic(address, 1)
    schema = avro_record("Change", mc={"type": "array", "items": PLAIN})
    number = register(registry, topic.name, schema)
    changes = [{"mc": ROWS[start : start + 4]} for start in range(0, 120, 4)]
    job = JOB | {"explode": "mc", "key": "mc.key", "outcome": "mc.outcome"}
    topic.send(map(json.dumps, changes[:15]))
    replay(topic.url, **job)
    topic.send(avro_message(number, schema, change) for change in [*changes[15:], {"mc": []}])
    assert replay(topic.url, kafka={"registry": registry}, **job).filtered == 1
    assert read_json_lines("out.jsonl") == EXPECTED


def test_a_key_that_has_a_schema(address, registry):
    topic = Topic(address, 1)
    key = avro_message(register(registry, topic.name, '"string"'), "string", "é")
    topic.send(['{"outcome": "H"}'], key=key)
    replay(topic.url, kafka={"registry": registry}, **JOB | {"key": "kafka.key"})
    assert [row["key"] for row in read_json_lines("out.jsonl")] == ["é"]


def test_avro_output_lasts_over_a_restart_and_rejects_stay_json(address, registry):
    source, sink, rejects = Topic(address), Topic(address), Topic(address)
    job = JOB | {"output": sink.url, "rejects": rejects.url}
    source.send(EVENTS[:60])
    source.send(["{"])
    with pytest.raises(UrnstreamError, match="needs a schema registry"):
        replay(source.url, kafka={"output_format": "avro"}, **job)
    replay(source.url, kafka={"output_format": "avro", "registry": registry}, **job)
    source.send(EVENTS[60:])
    replay(source.url, **job)
    found = httpx.get(f"{registry}/subjects/{sink.name}-value/versions/latest").json()
    values = [BytesIO(message.value()) for message in sink.messages()]
    assert {value.read(5) for value in values} == {struct.pack(">bi", 0, found["id"])}
    rows = [fastavro.schemaless_reader(value, json.loads(found["schema"])) for value in values]
    assert by_key(rows) == by_key(EXPECTED)
    assert [reject["text"] for reject in rejects.rows()] == ["{"]


@pytest.fixture
def gate(registry, monkeypatch):
    """A proxy before the registry. It can want a `login`, or answer with a `fault`."""
    monkeypatch.setattr(registry_client, "_RETRY_SECONDS", 0.01)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            if server.fault == "hang up":
                return
            refused = server.login and self.headers["Authorization"] != server.login
            if status := server.fault or (401 if refused else None):
                return self.send_error(status)
            answer = httpx.get(registry + self.path)
            self.send_response(answer.status_code)
            self.end_headers()
            self.wfile.write(answer.content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.fault, server.login, server.requests = None, None, 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_registry_that_is_away_is_waited_for(address, registry, gate, caplog):
    topic, job = plain_topic(address, registry, ROWS), JOB | {"kafka": {"registry": gate.url}}
    for gate.fault in ("hang up", 503, 429):
        with Live(topic.url, **job) as live:  # it can be stopped meanwhile
            gate.requests = 0
            wait_until(lambda: gate.requests > 2)
            assert live.summary.lag() is None
            if gate.fault == 429:
                gate.fault = None
                live.wait_for(120)
    assert read_json_lines("out.jsonl") == EXPECTED
    assert caplog.text.count("Cannot reach the schema registry") == 3


def test_a_login_comes_from_the_environment(address, registry, gate, monkeypatch):
    topic, job = plain_topic(address, registry, ROWS), JOB | {"kafka": {"registry": gate.url}}
    gate.login = "Basic " + base64.b64encode(b"me:secret").decode()
    with pytest.raises(UrnstreamError, match=r"401.*KAFKA_REGISTRY_PASSWORD"):
        replay(topic.url, **job)
    with monkeypatch.context() as patch:
        patch.setenv("KAFKA_REGISTRY_USERNAME", "me")
        patch.setenv("KAFKA_REGISTRY_PASSWORD", "secret")
        assert replay(topic.url, **job).accepted == 120
    assert not any(b"secret" in path.read_bytes() for path in Path("state").iterdir())
    gate.login = "Bearer secret"
    monkeypatch.setenv("KAFKA_REGISTRY_TOKEN", "secret")
    assert replay(topic.url, **job | {"state": None, "output": None}).accepted == 120


def test_a_wrong_address_stops_the_run_and_rejects_nothing(address, registry):
    topic = plain_topic(address, registry, ROWS[:1])
    for url in (f"{registry}/wrong", registry.replace("//", "//me:secret@")):
        with pytest.raises(UrnstreamError, match=r"(Check|Write) kafka\.registry") as raised:
            replay(topic.url, kafka={"registry": url}, **JOB)
        assert "secret" not in str(raised.value)
