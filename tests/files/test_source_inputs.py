import bz2
import gzip
import io
import lzma
import os
import subprocess
import sys
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from source_support import drain, read, source_for, write
from support import command
from urnstream.base.errors import UrnstreamError


def log(key):
    return f"key,outcome\n{key},H\n".encode()


def keys(result):
    return [row[0] for row in result.rows]


def test_folders_and_globs_are_sorted_and_skip_what_is_not_data(tmp_path):
    for name in ["b.csv", "a/z.csv", "c.txt", ".x.csv", "_SUCCESS", "o.rejects.jsonl", "state/s"]:
        write(tmp_path / name, log(name))
    (tmp_path / "a/up").symlink_to(tmp_path)
    assert keys(read(tmp_path, written=[tmp_path / "state"])) == ["a/z.csv", "b.csv", "c.txt"]
    named = [tmp_path / "c.txt", tmp_path / "*.*", tmp_path / "a/up/b.csv"]
    assert keys(read(*named)) == ["c.txt", "b.csv"]


def test_an_input_that_the_run_writes_is_refused(tmp_path):
    output = write(tmp_path / "out/rows.csv", log("a"))
    os.link(output, tmp_path / "hard.csv")
    (tmp_path / "soft.csv").symlink_to(output)
    for target, written in [("hard.csv", output), ("soft.csv", output.parent), ("out", output)]:
        with pytest.raises(UrnstreamError, match="this run writes"):
            source_for(tmp_path / target, written=[written])


@pytest.mark.parametrize(
    ("target", "request_", "message"),
    [
        ("gone.csv", {}, "gone.csv: No such file"),
        ("*.tsv", {}, "no file matches"),
        ("log.csv", {"format": "xlsx"}, "unknown input format"),
        ("log.csv", {"encoding": "klingon"}, "unknown encoding"),
        ("log.csv", {"encoding": "utf-32"}, "--encoding"),
        ("log.csv", {"format": "parquet"}, "cannot read .*log.csv"),
    ],
)
def test_mistakes_are_named(tmp_path, target, request_, message):
    write(tmp_path / "log.csv", log("a"))
    with pytest.raises(UrnstreamError, match=message):
        read(tmp_path / target, **request_)


@pytest.mark.parametrize("extension", ["gz", "zst"])
def test_archives_in_several_members_and_cut_short(tmp_path, extension):
    codec = {"gz": "gzip", "zst": "zstd"}[extension]
    data = b"".join(pa.compress(part, codec, asbytes=True) for part in (log("a"), b"b,D\n"))
    path = tmp_path / f"log.csv.{extension}"
    assert keys(read(write(path, data))) == ["a", "b"]
    with pytest.raises(UrnstreamError, match="damaged or cut short"):
        read(write(path, data[:-3]))


def test_empty_files_hold_no_records(tmp_path):
    for name, text in {"a.csv": "", "b.csv": "key,outcome", "c.json": "[]", "d": "\n\n"}.items():
        write(tmp_path / name, text)
    result = read(tmp_path)
    assert (result.rows, result.position) == ([], {})


def test_parquet_keeps_types_and_reaches_nested_fields_and_partitions(tmp_path):
    table = pa.table({"ID": [7, None], "in": [{"won": True}, None], "tags": [[1], []]})
    for folder in ["city=New%20York", "city=__HIVE_DEFAULT_PARTITION__"]:
        (tmp_path / folder).mkdir()
        pq.write_table(table, tmp_path / folder / "part.parquet")
    result = read(tmp_path, columns=["city", "id", "in.won"], limit=1)
    assert result.rows[:3] == [("New York", 7, True), ("New York", None, None), (None, 7, True)]
    assert result.places[1].endswith("part.parquet:row 2")
    assert '"id": "7"' in result.texts[0]
    assert len(read(tmp_path, columns=["city"]).rows) == 4
    with pytest.raises(UrnstreamError, match=r"no column 'key'.*'ID', 'in.won', 'tags', 'city'"):
        read(tmp_path, columns=["key"])
    with pytest.raises(UrnstreamError, match="not single values"):
        read(tmp_path, columns=["tags"])


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()])
def test_compressed_parquet_with_each_kind_of_string(tmp_path, kind):
    path = tmp_path / "log.parquet"
    pq.write_table(pa.table({"key": pa.array(["a", "b"], kind), "outcome": [1, 2]}), path)
    packed = write(tmp_path / "log.parquet.gz", gzip.compress(path.read_bytes()))
    assert read(packed).rows == [("a", 1), ("b", 2)]


def test_a_pipe_gives_whole_lines_as_they_arrive(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    source = source_for(pipe, follow=True)
    source.open(None)
    assert len(source.read(9).records) == 0
    with open(pipe, "wb", buffering=0) as writer:
        writer.write(log("a") + b"\xc3")
        batches = (source.read(9) for _ in range(50))
        assert next(b for b in batches if len(b.records)).records["key"].to_pylist() == ["a"]
        assert len(source.read(9).records) == 0
        writer.write(b"\xa9,D")
    result = drain(source)
    assert (result.rows, result.lines, result.position) == ([("é", "D")], [3], {})


def test_a_pipe_can_be_reread_from_a_position_but_is_new_to_a_later_run():
    position = None
    for _ in range(2):
        reader, writer = os.pipe()
        os.write(writer, gzip.compress(log("a") + b"b,D\n"))
        os.close(writer)
        source = source_for(f"/dev/fd/{reader}", reread=True)
        source.open(position)
        assert keys(drain(source)) == ["a", "b"]
        os.close(reader)
        source.open(position)
        assert len(source.read(1).records) == 1
        source.open(source.position())
        result = drain(source)
        assert keys(result) == ["b"]
        position = result.position


def test_standard_input_and_files_need_neither_pandas_nor_polars(tmp_path):
    write(tmp_path / "a.csv", log("a") + b'"b\n')
    pq.write_table(pa.table({"key": ["c"]}), tmp_path / "b.parquet")
    script = """if True:
        import sys
        from urnstream.contract import SourceRequest
        from urnstream_connectors.files.source import create
        source = create(SourceRequest(sys.argv[1:], ["key"]))
        source.open(None)
        while batch := source.read(9):
            print(*batch.records["key"].to_pylist())
        print(*{"pandas", "polars"} & set(sys.modules))
    """
    arguments = [sys.executable, "-c", script, tmp_path, "-"]
    output = subprocess.check_output(arguments, input='{"key": 1.10}', text=True)
    assert output.split() == ["a", "None", "c", "1.10"]


def test_numbers_in_names_sort_as_numbers(tmp_path):
    names = ["day=9/part.9.csv", "day=9/part.10.csv", "day=10/part.1.csv"]
    for name in [*names, "_temporary/part.0.csv"]:
        write(tmp_path / name, log(name))
    assert keys(read(tmp_path)) == keys(read(tmp_path / "**/*.csv")) == names


def zipped(*members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in members:
            archive.writestr(name, log("a"))
    return packed.getvalue()


def tarred():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("log.csv"))
    return packed.getvalue()


ARCHIVES = {
    "bz2": bz2.compress(log("a")),
    "xz": lzma.compress(log("a")),
    "lz4": pa.compress(log("a"), "lz4", asbytes=True),
    "zip": zipped("in/", "in/log.csv", "__MACOSX/._log.csv"),
}


@pytest.mark.parametrize("extension", ARCHIVES)
def test_other_archives_are_read(tmp_path, extension):
    path = tmp_path / f"log.{extension}"
    assert keys(read(write(path, ARCHIVES[extension]))) == ["a"]
    with pytest.raises(UrnstreamError, match="damaged or cut short"):
        read(write(path, ARCHIVES[extension][:-9]))


NOT_READ = {
    "zip archive of 2 files": zipped("a.csv", "b.csv"),
    "Excel": zipped("[Content_Types].xml", "xl/workbook.xml"),
    "tar archive": tarred(),
    "7z archive": b"7z\xbc\xaf\x27\x1c\0\4",
    "within an archive": gzip.compress(gzip.compress(log("a"))),
}


@pytest.mark.parametrize("kind", NOT_READ)
def test_what_is_not_read_is_named(tmp_path, kind):
    with pytest.raises(UrnstreamError, match=kind):
        read(write(tmp_path / "log.csv", NOT_READ[kind]))


@pytest.mark.parametrize(
    ("name", "without", "own"),
    [
        ("part.csv", "outcome\nH\n", "outcome,key\nD,own\n"),
        ("part.json", '{"outcome":"H"}', '{"outcome":"D","key":"own"}'),
    ],
)
def test_folders_give_columns_to_text(tmp_path, name, without, own):
    write(tmp_path / "key=a%20b" / name, without)
    write(tmp_path / "key=c" / name, own)
    assert read(tmp_path).rows == [("a b", "H"), ("own", "D")]
    assert read(tmp_path, columns=["key"]).rows == [("a b",), ("own",)]


@pytest.mark.parametrize("target", ["", "day=1", "*/*.parquet", "day=1/part.parquet"])
@pytest.mark.parametrize(
    ("log_file", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("_spark_metadata/0", "Spark streaming"),
    ],
)
def test_a_table_with_a_log_is_refused(tmp_path, log_file, kind, target):
    write(tmp_path / log_file, "{}")
    pq.write_table(pa.table({"key": ["a"]}), write(tmp_path / "day=1/part.parquet", ""))
    with pytest.raises(UrnstreamError, match=kind):
        read(tmp_path / target, columns=["key"])


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_delta_encoded_parquet(tmp_path, encoding):
    table, path = pa.table({"key": ["a", "b"], "outcome": ["H", "D"]}), tmp_path / "log.parquet"
    pq.write_table(table, path, use_dictionary=False, column_encoding=encoding)
    assert read(path).rows == [("a", "H"), ("b", "D")]


@pytest.mark.parametrize(
    ("unit", "times"), [("ns", [1_623_196_800_000_000_001]), ("us", [1, 253_402_214_400_000_000])]
)
def test_int96_times_are_exact_instants(tmp_path, unit, times):
    values, path = pa.array([*times, None], pa.timestamp(unit)), tmp_path / "log.parquet"
    table = pa.table({"t": values, "in": pa.StructArray.from_arrays([values], ["t"])})
    pq.write_table(table, path, use_deprecated_int96_timestamps=True)
    source = source_for(path, columns=["t", "in.t"])
    source.open(None)
    for column in source.read(9).records.columns:
        assert column.type == pa.timestamp(unit, "UTC")
        assert column.cast(pa.int64()).to_pylist() == [*times, None]


def test_pandas_periods_in_parquet_are_refused(tmp_path):
    # In a process of its own, because Arrow knows the type once pandas has registered it.
    period = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq": "M"}'}
    schema = pa.schema([pa.field("key", pa.int64(), metadata=period), ("outcome", pa.string())])
    pq.write_table(pa.table([[600], ["H"]], schema=schema), path := tmp_path / "log.parquet")
    done = command("replay", path, "--key=key", "--outcome=outcome", ok=False)
    assert "pandas periods" in done.stderr
