import csv
import io
import json
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from urnstream_connectors.formats import text_rows

TEXT = pa.large_string()


def joined(blocks):
    return b"".join(block() for block in list(blocks)).decode()


def spelled(values):
    return joined(text_rows.csv(pa.table({"x": values}), header=False, separator=",")).splitlines()


FLOATS = {
    "probabilities": lambda rng: rng.random(50_000),
    "any size": lambda rng: 10 ** rng.uniform(-307, 16, 50_000),
    "few digits": lambda rng: np.round(rng.normal(0, 1000, 20_000), 3),
    "ties between two last digits": lambda rng: rng.integers(1 << 49, 1 << 53, 20_000) / 4,
    "powers of 2": lambda _: 2.0 ** np.arange(-1019, 53),
    "beside powers of 10": lambda _: np.nextafter(10.0 ** np.arange(-300, 16), [[0], [np.inf]]),
}


@pytest.mark.parametrize("kind", FLOATS)
def test_floats_have_the_digits_that_python_gives(kind):
    values = FLOATS[kind](np.random.default_rng(0)).ravel()
    assert [*map(Decimal, spelled(values))] == [Decimal(repr(x)) for x in values.tolist()]


def test_any_float_reads_back():
    rng = np.random.default_rng(0)
    bits = np.r_[rng.integers(0, 0x7FF << 52, 100_000), rng.integers(0, 1 << 52, 5000), 1]
    values = np.r_[bits.view(float), -bits.view(float), 2.0 ** np.arange(-1074, 1024)]
    assert [*map(float, spelled(values))] == values.tolist()


def test_spellings():
    texts = ["0.0", "-0.0", "0.1", "0.00001", "9e-6", "-2.5e-7", "1000000000000000.0", "1e+16"]
    assert spelled([*map(float, texts)]) == texts


def test_integers():
    rng = np.random.default_rng(0)
    near = [sign * (10**i + step) for i in range(19) for step in (-1, 0) for sign in (1, -1)]
    values = [*near, -(2**63), 2**63 - 1, *rng.integers(0, 10**8, 10_000).tolist()]
    assert spelled(values) == [*map(str, values)]
    assert spelled(pa.array([-(2**31), 7], pa.int32())) == ["-2147483648", "7"]


def mixed(rows, alphabet):
    rng = np.random.default_rng(0)

    def holed(values, kind):
        return pa.array([None if rng.random() < 0.2 else value for value in values], kind)

    texts = ["".join(rng.choice(alphabet, size)) for size in rng.integers(1, 40, rows)]
    columns = {
        'a "key", é': holed(texts, TEXT),
        "x": holed(rng.normal(size=rows), pa.float64()),
        "count": holed(rng.integers(0, 200, rows), pa.int32()),
        "alarm": holed(rng.random(rows) < 0.5, pa.bool_()),
    }
    return pa.concat_tables([pa.table(columns)[3:], pa.table(columns)[:0], pa.table(columns)[1:5]])


@pytest.mark.parametrize("alphabet", [list("abcé→"), list('ab"\\,\n\r\t\x01é')])
def test_rows_read_back_across_blocks(alphabet, monkeypatch):
    monkeypatch.setattr(text_rows, "_BLOCK_BYTES", 10_000)
    rows = mixed(500, alphabet)
    lines = joined(text_rows.jsonl(rows)).split("\n")
    assert [*map(json.loads, lines[:-1])] == rows.to_pylist()

    text = joined(text_rows.csv(rows, header=True, separator=","))
    header, *records = csv.reader(io.StringIO(text, newline=""))
    assert header == rows.column_names
    for (key, *rest), row in zip(records, rows.to_pylist(), strict=True):
        found = [key.removeprefix("'") or None, *(json.loads(cell or "null") for cell in rest)]
        assert found == [*row.values()]


@pytest.mark.parametrize("space", ["", " ", "\v", "\x85", "\xa0", "\u2003", "\u3000"])
def test_no_cell_or_heading_is_a_formula(space):
    rows = pa.table({f"{space}=A1": [f"{space}+a", "-1.5", "é"]})
    text = joined(text_rows.csv(rows, header=True, separator=","))
    assert text.split("\n") == [f"'{space}=A1", f"'{space}+a", "-1.5", "é", ""]


def test_times_and_numbers_that_json_lacks():
    times = [datetime(2021, 3, 24, 17, 5, 0, 500_000, UTC), datetime(1960, 1, 1, tzinfo=UTC)]
    rows = pa.table({"time": times, "x": np.float32([np.nan, np.inf])})
    assert joined(text_rows.jsonl(rows)).splitlines() == [
        '{"time":"2021-03-24T17:05:00.5Z","x":null}',
        '{"time":"1960-01-01T00:00:00Z","x":null}',
    ]
