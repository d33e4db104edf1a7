"""Objects are read, and known again, as files are."""

import gzip
import io
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from source_support import drain, read, source_for, write
from support import assert_same_state, csv_text, stream
from urnstream import UrnstreamError, replay, run
from urnstream.base import buckets
from urnstream_connectors.objects import downloads

JOB = {"key": "key", "outcome": "outcome"}


def log(*keys):
    rows = (f"{key},{random.Random(key).choice(['up', 'down'])}\n" for key in keys)
    return ("key,outcome\n" + "".join(rows)).encode()


def parquet(table):
    pq.write_table(table, file := io.BytesIO(), row_group_size=700)
    return file.getvalue()


def keys(*targets, **request):
    return [row[0] for row in read(*targets, **request).rows]


@pytest.mark.parametrize(
    "target", ["logs", "logs/", "logs/*.csv", "logs/**/*.csv", "logs/d*", "logs/part.9.csv"]
)
def test_a_target_stands_for_what_it_does_on_disk(store, prefix, target):
    names = ["part.10.csv", "part.9.csv", "day=1/a b%41é.csv", "day=1/x/b.csv", "_tmp/c.csv"]
    for name in [*names, ".hidden.csv", "a.csv~", "o.rejects.parquet", "../logs2/z.csv"]:
        path = write(Path("logs", name), log(name)).resolve().relative_to(Path.cwd())
        store.write(f"{prefix}/{path}", log(name))
    store.files.create_dir(f"{prefix}/logs/empty".removeprefix("s3://"))
    assert keys(f"{prefix}/{target}") == keys(target) != []


def test_every_format_in_many_blocks(store, prefix, monkeypatch):
    monkeypatch.setattr(downloads, "_BLOCK_BYTES", 1500)
    tables = [stream(3000, seed=seed).select(["key", "outcome", "time"]) for seed in range(4)]
    files = {
        "city=Oslo/1.csv": csv_text(tables[0]).encode(),
        "city=Oslo/2.csv.gz": gzip.compress(csv_text(tables[1]).encode()),
        "city=Rome/3.parquet": parquet(tables[2]),
        "city=Rome/4.parquet.gz": gzip.compress(parquet(tables[3])),
    }
    for name, data in files.items():
        write(Path("logs", name), data)
        store.write(f"{prefix}/{name}", data)
    ours, theirs = (replay(t, key="city,key", outcome="outcome") for t in (prefix, "logs"))
    assert ours.accepted == 12_000
    assert_same_state(ours.state, theirs.state)


def test_a_listing_of_several_pages(store, prefix, proxy):
    with ThreadPoolExecutor(8) as threads:
        [*threads.map(lambda i: store.write(f"{prefix}/{i}.csv", log(i)), range(1010))]
    first = read(prefix)
    assert [row[0] for row in first.rows] == [*map(str, range(1010))]
    asked = []
    proxy.fault = lambda request: asked.append(request.path) or request.forward()
    assert read(prefix, position=first.position).already_counted == 1010
    assert any("continuation-token" in path for path in asked)
    assert not any(path.endswith(".csv") for path in asked)


def test_a_prefix_that_is_replayed_again(store, prefix):
    def again(**objects):
        for name, data in objects.items():
            store.write(f"{prefix}/{name}.csv", data)
        summary = replay(prefix, state=f"{prefix}/state", **JOB, outcomes="up,down")
        return summary.accepted, summary.already_counted

    assert again(a=log("web", "web")) == (2, 0)
    assert again() == (0, 2)
    assert again(a=log("web", "web")) == (0, 2), "uploaded again"
    assert again(b=log("web", "web")) == (2, 2), "a short match proves nothing"
    assert again(a=log("web", "web", "db")) == (1, 4), "grown"
    assert again(b=log("mail", "dns", "ftp")) == (3, 3), "replaced by other records"
    assert again(c=log(*range(300))) == (300, 6)
    with pytest.raises(UrnstreamError, match=r"c\.csv has changed in the part"):
        again(c=log(*range(5), "edited", *range(6, 300)))
    assert again(c=log(*range(300)), d=log(*range(310))) == (10, 606), "a longer copy"


def test_short_logs_of_a_series_after_the_first_has_expired(store, prefix):
    store.write(f"{prefix}/1/log.csv", log("web"))
    store.write(f"{prefix}/2/log.csv", log("web"))
    position = read(f"{prefix}/1").position
    store.files.delete_file(f"{prefix}/1/log.csv".removeprefix("s3://"))
    assert keys(prefix, position=position) == ["web"]


def test_a_log_that_was_counted_on_disk_is_known_in_the_bucket(store, prefix):
    position = read(write(Path("log.csv"), log(*range(300)))).position
    store.write(f"{prefix}/archive.csv.gz", gzip.compress(log(*range(302))))
    assert keys(prefix, position=position) == ["300", "301"]


def test_an_object_that_is_replaced_after_it_was_listed(store, prefix):
    store.write(f"{prefix}/a.csv", log("a"))
    source = source_for(prefix)
    store.write(f"{prefix}/a.csv", log("b"))
    source.open(None)
    with pytest.raises(UrnstreamError, match=r"has written .*a\.csv meanwhile"):
        drain(source)


def test_an_outage_is_not_taken_for_a_missing_original(store, prefix, proxy, monkeypatch):
    monkeypatch.setattr(buckets, "PATIENCE_SECONDS", 0)
    store.write(f"{prefix}/1/a.csv", log("web"))
    position = read(f"{prefix}/1").position
    store.write(f"{prefix}/1/a.csv", log("web", "db"))
    store.write(f"{prefix}/new/a.csv", log("web"))
    proxy.fault = lambda r: None if r.command == "GET" and "/1/a.csv" in r.path else r.forward()
    with pytest.raises(UrnstreamError, match="Cannot reach"):
        read(f"{prefix}/new", position=position)


@pytest.mark.parametrize("target", ["", "/table", "/table/day=1", "/table/day=1/a.parquet"])
@pytest.mark.parametrize("entry", ["_delta_log/0.json", "metadata/v1.metadata.json"])
def test_a_table_with_a_log_is_refused(store, prefix, target, entry):
    store.write(f"{prefix}/table/day=1/a.parquet", parquet(stream(5)))
    assert len(keys(prefix + target)) == 5
    store.write(f"{prefix}/table/{entry}", b"{}")
    with pytest.raises(UrnstreamError, match=f"{prefix}/table is an? (Delta|Iceberg) table"):
        read(prefix + target)


def test_mistakes_are_named(store, prefix, monkeypatch):
    store.write(f"{prefix}/a.csv", log("a"))
    replay(prefix, output=f"{prefix}/out.parquet", **JOB, outcomes="up,down")
    for call, message in [
        (lambda: replay(prefix, output=f"{prefix}/out.parquet", **JOB), "this run writes"),
        (lambda: read(f"{prefix}/b.csv"), "no object matches"),
        (lambda: read("s3://no-such-bucket/a"), "NoSuchBucket"),
        (lambda: read("s3:///a"), "not an address"),
        (lambda: run(prefix, **JOB, outcomes="up,down"), "cannot follow"),
    ]:
        with pytest.raises(UrnstreamError, match=message):
            call()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(UrnstreamError, match="403 Forbidden"):
        read(prefix)
    monkeypatch.setenv("AWS_ENDPOINT_URL", store.endpoint.removeprefix("http://"))
    with pytest.raises(UrnstreamError, match="AWS_ENDPOINT_URL"):
        read(prefix)
    monkeypatch.setattr(buckets, "find_spec", lambda _: None)
    with pytest.raises(UrnstreamError, match=r"pip install '\.\[s3\]'"):
        read(prefix)
