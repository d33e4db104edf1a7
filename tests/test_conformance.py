import json
from dataclasses import replace
from pathlib import Path

import pytest

from soak import stored_rows
from urnstream.conformance import check_sink, check_source
from urnstream.contract import Prepared, SinkRequest, Uncommitted
from urnstream_connectors.files import sink, source
from urnstream_connectors.files.text_reader import idle


def check_file_source(create, name="log.jsonl", **patience):
    Path(name).write_text("key,outcome\n" * name.endswith("csv"))
    spell = json.dumps if name.endswith("jsonl") else lambda record: ",".join(record.values())

    def append(records):
        with open(name, "a") as file:
            file.writelines(spell(record) + "\n" for record in records)

    check_source(create, name, append, **patience)


def check_file_sink(create, name="out.jsonl"):
    check_sink(create, SinkRequest(name, state=Path("state")), lambda: stored_rows(Path(name)))


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
def test_the_file_source_conforms(name):
    check_file_source(source.create, name)


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
def test_the_file_sinks_conform(name):
    check_file_sink(sink.create, name)


def altered(create, method, change):
    """A factory like `create`, with `change(original, *arguments)` in place of one method."""

    def create_altered(request):
        connector = create(request)
        original = getattr(connector, method)
        setattr(connector, method, lambda *arguments: change(original, *arguments))
        return connector

    return create_altered


def changed(batch, **changes):
    return batch and replace(batch, **changes)


@pytest.mark.parametrize(
    ("method", "change", "breach"),
    [
        ("open", lambda open, position: open(None), "resuming after"),
        ("position", lambda position, unread=0: position(), "resuming after"),
        ("position", lambda position, unread=0: position(unread) | {"at": (1,)}, "plain JSON"),
        ("read", lambda read, limit: read(limit + 1), "over the limit"),
        ("read", lambda read, limit: read(limit) and read(limit), "a first reading"),
        ("read", lambda read, limit: read(limit) or idle(["key", "outcome"]), "neither finished"),
        ("read", lambda read, limit: changed(read(limit), locate=lambda rows: []), "locate"),
    ],
)
def test_a_broken_source_fails(method, change, breach):
    patience = {"patience_seconds": 2} if breach == "neither finished" else {}  # which it uses up
    with pytest.raises(AssertionError, match=breach):
        check_file_source(altered(source.create, method, change), **patience)


def test_a_source_that_does_not_follow_fails():
    with pytest.raises(AssertionError, match="idle batch"):
        check_file_source(lambda request: source.create(replace(request, follow=False)))


class Transactional:
    """Like a broker: rows show only after the commit, and can never be taken back."""

    name = "memory"

    def __init__(self, shown, flaw):
        self.shown, self.flaw, self.waiting = shown, flaw, []

    def open(self, schema, position):
        self.count = position["count"] if position else 0
        if self.count > len(self.shown) and self.flaw != "trusts any position":
            raise Uncommitted
        if position is None and self.flaw == "empties on opening":
            self.shown.clear()
        self.skip = 0 if self.flaw == "cannot go back" else len(self.shown) - self.count

    def write(self, rows):
        target = self.shown if self.flaw == "shows rows at once" else self.waiting
        skipped = 0 if self.flaw == "shows rows at once" else max(0, self.skip)
        target += rows.to_pylist()[skipped:]
        self.count, self.skip = self.count + len(rows), self.skip - len(rows)

    def prepare(self, *, last=False):
        rows, self.waiting = self.waiting, []
        return Prepared({"count": self.count}, commit=lambda: self.shown.extend(rows))

    def close(self):
        pass


def check_transactional(flaw):
    shown = []
    check_sink(lambda _: Transactional(shown, flaw), SinkRequest("memory://"), lambda: shown)


def test_a_transactional_sink_conforms():
    check_transactional(None)


@pytest.mark.parametrize(
    ("flaw", "breach"),
    [
        ("shows rows at once", "past the cut"),
        ("trusts any position", "no commit"),
        ("cannot go back", "before the last"),
        ("empties on opening", "writing nothing"),
    ],
)
def test_a_broken_sink_fails(flaw, breach):
    with pytest.raises(AssertionError, match=breach):
        check_transactional(flaw)
