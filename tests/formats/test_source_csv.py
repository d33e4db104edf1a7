import csv
import io
import random

import pytest

from source_support import read, write
from urnstream.base.errors import UrnstreamError
from urnstream_connectors.files import streams, text_reader
from urnstream_connectors.formats import csv_parser

ROWS = [("007", "NA"), ("1.10", "null"), ("9223372036854775809", "é")]
CLEAN = "key,outcome\n" + "".join(f"{key},{outcome}\n" for key, outcome in ROWS)
FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": 'Results, "final\n\nsep=,\n' + CLEAN,
    "header case": CLEAN.replace("key,outcome", " Key , OUTCOME"),
    "no last newline": CLEAN.rstrip(),
    "empty rows": CLEAN.replace("\n", '\n\n,\n  \n"",""\n,,,\n'),
    "trailing delimiters": CLEAN.replace("\n", ",\n").replace("outcome,", "outcome"),
    "repeated header": CLEAN.replace("NA\n", "NA\nkey,outcome\n\ufeffKEY,Outcome\n"),
    "spaces around quotes": CLEAN.replace("007,NA", ' "007" , "NA" '),
    "unused stray bytes": CLEAN.encode().replace(b"\n", b",\xe9\n"),
    "short rows": CLEAN.replace("outcome", "outcome,note"),
}


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_give_the_values_as_typed(tmp_path, form):
    assert read(write(tmp_path / "log.csv", FORMS[form])).rows == ROWS


def test_a_title_that_is_the_only_wanted_name_is_not_the_header(tmp_path):
    path = write(tmp_path / "log.csv", "Weather\nday;weather\n1;rain\n")
    assert read(path, columns=["weather"]).rows == [("rain",)]


def test_a_bad_record_costs_only_itself(tmp_path):
    text = b'key,outcome,note\na,"open,\nb,H,"two\nlines"\nSmith, J,H,x\n\xe9,H,\nc\nd,A,5" disk\n'
    result = read(write(tmp_path / "log.csv", text))
    assert result.rows == [None, ("b", "H"), None, None, ("c", None), ("d", "A")]
    assert result.lines == [2, 3, 5, 6, 7, 8]
    assert result.texts[:2] == ['a,"open,', 'b,H,"two\nlines"']
    for reason, part in zip(result.reasons, ["quote", "4 fields", "--encoding"], strict=True):
        assert part in reason


def test_two_stray_quotes_do_not_hide_the_records_between(tmp_path):
    path = write(tmp_path / "log.csv", 'key,outcome,size\na,"H,1\nb,D,2\nc,A,3"\n')
    assert read(path).rows == [None, ("b", "D"), ("c", "A")]


def test_a_quote_stays_open_for_a_limited_number_of_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_parser, "MAX_RECORD_LINES", 3)
    path = write(tmp_path / "log.csv", 'key,outcome\na,"1\n2\n3"\nb,"H\nc,H\nd,H\ne,H"\n')
    assert read(path).rows == [("a", "1\n2\n3"), None, ("c", "H"), ("d", "H"), ("e", 'H"')]


def test_a_record_past_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text_reader, "MAX_RECORD_BYTES", 100)
    assert len(read(write(tmp_path / "log.csv", CLEAN + f"{'x' * 97},H\n" * 3)).rows) == 6
    with pytest.raises(UrnstreamError, match=r"log.csv:5: .* limit"):
        read(write(tmp_path / "log.csv", CLEAN + f"{'x' * 98},H\n"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\nkey;result\na;H\n", "no column 'outcome'; its columns are 'key', 'result'"),
        ("key,outcome,key\n", "columns 1 and 3"),
        (CLEAN + "outcome,key\nH,a\n", "log.csv:5: a second header"),
        (CLEAN.encode("utf-16"), "--encoding"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused(tmp_path, content, message):
    with pytest.raises(UrnstreamError, match=message):
        read(write(tmp_path / "log.csv", content))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings(tmp_path, encoding):
    assert read(write(tmp_path / "log.csv", CLEAN.encode(encoding)), encoding=encoding).rows == ROWS


@pytest.mark.parametrize("seed", range(30))
def test_agrees_with_the_csv_module(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    pieces = ["a", "é", "0", ",", ";", '"', "\n", "\r\n", "\t", "\\", "x y"]
    rows = [["".join(rng.choices(pieces, k=rng.randrange(4))) for _ in "abc"] for _ in range(60)]
    out = io.StringIO(newline="")
    delimiter, quoting = rng.choice(",;\t|"), rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
    writer = csv.writer(out, delimiter=delimiter, quoting=quoting)
    writer.writerow(["outcome", "note", "key"])
    expected, lines = [], []
    for row in rows:
        if "".join(row).strip(" \t"):
            expected.append((row[2], row[0]))
            lines.append(out.getvalue().count("\n") + 1)
        writer.writerow(row)
    monkeypatch.setattr(streams, "BLOCK_BYTES", rng.choice([13, 200, 10_000]))
    result = read(write(tmp_path / "log.csv", out.getvalue()), limit=rng.choice([1, 7, 100]))
    assert (result.rows, result.lines) == (expected, lines)


@pytest.mark.parametrize("seed", range(40))
def test_damaged_text_reads_alike_in_bulk_or_not_and_in_any_chunks(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    pieces = [b"a,H,1\n", b'"b","D","2"\r\n', b'c,"A\n",3\n', b",", b'"', b"\n", b"\r", b"\xff"]
    pieces.append("\ufeff".encode())
    body = rng.choices(pieces, [9, 4, 3, 2, rng.randrange(3), 1, 1, 1, 1], k=60)
    path = write(tmp_path / "log.csv", b"key,outcome,note\n" + b"".join(body))
    whole = read(path)
    monkeypatch.setattr(streams, "BLOCK_BYTES", rng.randrange(5, 80))
    chunked = read(path, limit=3)
    monkeypatch.setattr(csv_parser.CsvParser, "_with_arrow", lambda *_: None)
    for other in (chunked, read(path)):
        assert (other.rows, other.lines, other.texts) == (whole.rows, whole.lines, whole.texts)


@pytest.mark.parametrize("block", [5, 1000])
@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ('key\tn\toutcome\na\t"open\tx\nb\tplain\ty\nc\t12"\tz\n', ["ax", "by", "cz"]),
        ('key\tn\toutcome\na\t"\tx\nb\t"\ty\nc\t"Al" B\tz\nd\t"no\tx\n', ["ax", "by", "cz", "dx"]),
        ('key\tn\toutcome\na\t"two\nlines"\tx\n', ["ax"]),
        ('key,n,outcome\na,"open,x\nb,plain,y\nc,12",z\n', [None, "by", "cz"]),
        ('key,n,outcome\na,"1 High St, Leeds\nYorks, UK",x\n', ["ax"]),
        ('key,outcome\na,"said \\"yes\\""\nb,"x\\",\\"y"\n', ['asaid "yes"', 'bx","y']),
        (
            'key,outcome\na,"12\\""\nb,"\\\\ \\"y\n\\"z"\nc,"C:\\"\n',
            ['a12"', 'b\\ "y\n"z', "cC:\\"],
        ),
    ],
)
def test_stray_and_escaped_quotes(tmp_path, monkeypatch, text, rows, block):
    monkeypatch.setattr(streams, "BLOCK_BYTES", block)
    assert [row and "".join(row) for row in read(write(tmp_path / "log.csv", text)).rows] == rows


def test_a_value_that_is_a_columns_name_is_no_second_header(tmp_path):
    path = write(tmp_path / "log.csv", 'type,result\nresult, "win"\n')
    assert read(path, columns=["result"]).rows == [("win",)]
