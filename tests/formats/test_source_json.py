import json
import random

import pytest

from source_support import read, source_for, write
from urnstream.base.errors import UrnstreamError
from urnstream_connectors.files import streams
from urnstream_connectors.formats import binary
from urnstream_connectors.formats.json_records import MAX_DEPTH, JsonRecords

RECORDS = [{"key": 'a}"\\', "outcome": "H", "x": [{}]}, {"key": "é", "outcome": "D", "x": 1}]
ROWS = [('a}"\\', "H"), ("é", "D")]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
FORMS = {
    "lines": (LINES, [1, 2]),
    "bom, crlf and blanks": ("\ufeff\r\n" + LINES.replace("\n", "\r\n \r\n"), [2, 4]),
    "array": (json.dumps(RECORDS), [1, 1]),
    "indented array": (json.dumps(RECORDS, indent=2).replace("\n", "\r\n"), [2, 9]),
    "indented objects": ("\n".join(json.dumps(record, indent=2) for record in RECORDS), [1, 8]),
}
TOKENS = {
    "text": ['"a"', '"é"', r'"\u00e9\n\"\ud83d\ude00"', '""', '"null"', "null"],
    "integers": ["1", "-7", "0", "9223372036854775807", "null"],
    "booleans": ["true", "false", "null"],
}
ODD_TOKENS = ["-0", "1.10", "1e3", "1.0", "1" * 25, "NaN", "[1]", "{}", "01", "tru", '"1"', "true"]
ODD_TOKENS += ["nul", r'{"\q":1}']
ODD_TOKENS += [r'"\ud800"', '"\udcff"', '"a\tb"', '{"a":[1,,]}', r'"\x"', "1", '{"a" 1}', "[tru]"]


@pytest.fixture(autouse=True, params=[0, 10**9], ids=["in bulk", "one by one"])
def _both_ways(request, monkeypatch):
    monkeypatch.setattr("urnstream_connectors.formats.json_records.BULK_RECORDS", request.param)


@pytest.mark.parametrize("block", [1, 7, 1000])
@pytest.mark.parametrize("name", ["log.json", "log"])
@pytest.mark.parametrize("form", FORMS)
def test_saved_forms(tmp_path, monkeypatch, form, name, block):
    monkeypatch.setattr(streams, "BLOCK_BYTES", block)
    text, lines = FORMS[form]
    result = read(write(tmp_path / name, text))
    assert (result.rows, result.lines) == (ROWS, lines)


def test_a_bad_line_costs_only_itself(tmp_path):
    bad = ["[INFO] started", '{"key": "a', '{"key": "a"} and more', '{"key": [1]}', "null"]
    result = read(write(tmp_path / "log.jsonl", "".join(f"{line}\n{LINES}" for line in bad)))
    assert result.rows == [None, *ROWS] * len(bad)
    assert result.texts[::3] == bad


def test_a_bad_element_costs_only_itself_unless_its_end_is_unknown(tmp_path):
    path = write(tmp_path / "log.json", '[{"key": 1}, 5, {"key": oops}, {"key": 2}]')
    assert read(path).rows == [("1", None), None, None, ("2", None)]
    for broken in ['{"key": 2', '{"key": "2},']:
        with pytest.raises(UrnstreamError, match=r"log.json:2: the braces or quotes"):
            read(write(path, f'[{{"key": 1}},\n{broken}\n{{"key": 3}}]'))


def test_a_dotted_name_is_literal_before_it_is_nested(tmp_path):
    text = '{"a": {"b": "in"}}\n{"a.b": "flat", "a": {"b": "in"}}\n{"a": null}\n'
    path = write(tmp_path / "log.jsonl", text)
    assert read(path, columns=["a.b"]).rows == [("in",), ("flat",), (None,)]
    source = source_for(path)
    source.open(None)
    assert list(source.read(9).found()) == ["a.b", "a"]
    source.close()
    write(path, '{"a": 1, "a.b": 2}\n')
    assert read(path, columns=["a", "a.b"]).rows == [("1", "2")]
    assert read(path, columns=["a.c"]).rows == [(None,)]


def test_nesting_is_limited():
    depths = [MAX_DEPTH - 1, MAX_DEPTH, 100_000]
    texts = [b'{"key": "%s", "x": %s}' % (b"[" * 999, b"[" * n + b"]" * n) for n in depths]
    assert list(JsonRecords(["key"]).parse(binary.pack(texts))[1]) == [1, 2]


def with_json_module(text):
    try:
        record = json.loads(text, parse_int=str, parse_float=str, parse_constant=str, strict=False)
        values = [record.get("key"), record["in"]["outcome"]]
        values = [json.dumps(value) if isinstance(value, bool) else value for value in values]
        return tuple(None if value is None else value.encode().decode() for value in values)
    except (ValueError, AttributeError):
        return None


@pytest.mark.parametrize("kind", TOKENS)
@pytest.mark.parametrize("odd", [None, *ODD_TOKENS])
def test_agrees_with_the_json_module(kind, odd):
    rng = random.Random(f"{kind}{odd!a}")
    for place in range(3):
        tokens = [rng.choices(TOKENS[kind], k=3) for _ in range(20)]
        if odd:
            tokens[rng.randrange(1, 20)][place] = odd
        shapes = [
            '{"key":%s,"in":{"outcome":%s},"x":%s}',
            r' {"k\u0065y" : %s ,"in":{"outcome":%s }, "x":%s}',
        ]
        texts = [rng.choice(shapes) % tuple(row) for row in tokens]
        packed = binary.pack([text.encode(errors="surrogateescape") for text in texts])
        table, unreadable = JsonRecords(["key", "in.outcome"]).parse(packed)
        rows = [tuple(row.values()) for row in table.to_pylist()]
        found = [None if i in unreadable else row for i, row in enumerate(rows)]
        assert found == [with_json_module(text) for text in texts]


def test_a_chunk_keeps_its_order_and_its_faults():
    texts = [b'{"a": %d}' % i if i % 97 else b"{no" for i in range(2000)]
    table, bad = JsonRecords(["a"]).parse(binary.pack(texts))
    assert table["a"].to_pylist() == [str(i) if i % 97 else None for i in range(2000)]
    assert sorted(bad) == list(range(0, 2000, 97))


@pytest.mark.parametrize("block", [1, 7, 1000])
@pytest.mark.parametrize("gap", ["", " "])
def test_objects_may_share_a_line(tmp_path, monkeypatch, gap, block):
    monkeypatch.setattr(streams, "BLOCK_BYTES", block)
    joined = gap.join(map(json.dumps, RECORDS))
    path = write(tmp_path / "log.json", joined)
    first = read(path)
    write(path, f"{joined}{joined}\n{LINES}{joined}")
    assert (first.rows, read(path, position=first.position).rows) == (ROWS, ROWS * 3)
    assert read(path).lines == [1, 1, 1, 1, 2, 3, 4, 4]
