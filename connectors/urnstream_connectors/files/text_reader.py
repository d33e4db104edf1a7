"""Reads a CSV or JSON input in chunks, and keeps track of the bytes and lines behind it."""

import codecs
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from urnstream.base.errors import UrnstreamError
from urnstream.contract import Batch
from urnstream_connectors.files.excerpts import Ends
from urnstream_connectors.files.fingerprint import (
    EDGE_BYTES,
    Entry,
    Prefix,
    first_records,
    last_records,
    rough_records,
)
from urnstream_connectors.files.fragments import must_go_back
from urnstream_connectors.files.inputs import Input
from urnstream_connectors.files.parsing_ahead import ParsingAhead
from urnstream_connectors.files.pieces import Piece
from urnstream_connectors.files.streams import Blocks, Overwritten, Stream
from urnstream_connectors.formats import binary
from urnstream_connectors.formats.chunks import MAX_RECORD_BYTES, Malformed, Parser, line_bounds
from urnstream_connectors.formats.csv_header import Header, find_header, named_header
from urnstream_connectors.formats.csv_parser import CsvParser
from urnstream_connectors.formats.detection import text_format
from urnstream_connectors.formats.json_parser import JsonParser
from urnstream_connectors.formats.json_workers import Workers
from urnstream_connectors.formats.lines import LineParser
from urnstream_connectors.formats.names import find_column
from urnstream_connectors.formats.partitions import partition_value, partitions_of, repeated

_MATCHING_BLOCK_BYTES = 1 << 16  # small, since most files are told apart by their first bytes


def idle(columns: Sequence[str]) -> Batch:
    """A batch with no records, for when none has arrived yet."""
    return Batch(pa.table([binary.pack([]).view(pa.string())] * len(columns), columns), _nowhere)


def _nowhere(rows: Sequence[int]) -> list[tuple[str, str]]:
    return []


class TextReader:
    def __init__(
        self,
        file: Input,
        columns: Sequence[str],
        growing: Stream | None = None,
        header: Header | None = None,
        workers: Workers | None = None,
    ) -> None:
        """`header` applies if the file has none of its own."""
        self.header, self._workers = header, workers
        self._growing = self._warn_of_header = growing is not None
        self.file = file
        self._columns = columns
        self._partitions = partitions_of(file.path)
        values = {name: partition_value(self._partitions, name, file.name) for name in columns}
        self._from_folders = {name: value for name, value in values.items() if value is not None}
        self._count = 0  # of the records up to the last one given out
        self._stream = growing or Stream(file)
        self._blocks = self._stream.text()
        self._data = b""  # has arrived, but is not parsed yet
        self._final = False
        self._fingerprinted = file.fingerprinted and file.size is not None
        self._parsed = Prefix() if self._fingerprinted else Prefix(hasher=None)  # up to that data
        self._doubt_encoding = file.encoding_inherited and file.encoding != "utf-8"
        self._ends, self._previewed = Ends(), False
        self._start = 0
        self._pieces: Iterator[Piece | None] = iter(())
        self._piece: Piece | None = None
        self._rows = range(0)  # the last batch, within the piece
        self._earlier: Prefix | None = None  # up to the last record before the piece
        self._delivered: Prefix | None = None  # up to the last record given out
        self._fragment: Entry = {}  # for the entry, while it ends with no line end
        self._note: Mapping[str, str] | None = None  # on the record that is being read again
        self._went_back_to: int | None = None

    def content(self, encoding: str) -> Blocks:
        file = replace(self.file, encoding=encoding)
        return Stream(file, complete=False, block_bytes=_MATCHING_BLOCK_BYTES).text()

    @cached_property
    def sample(self) -> list[bytes]:
        with closing(self.content(self.file.encoding)) as blocks:
            return first_records(next(blocks, b"")[:EDGE_BYTES])

    def long_sample(self) -> list[bytes]:
        with closing(Stream(self.file).text()) as blocks:
            return rough_records(next(blocks, b""))

    def first_batch(self) -> pa.Table | None:
        if not self._previewed:
            self._previewed, self._pieces = True, self._parse(None)
            self._piece = next(filter(None, self._pieces), None)
        return self._piece and self._with_partitions(self._piece.chunk.records)

    def open(self, entry: Entry | None) -> int:
        if self._previewed:
            if entry is None:
                return 0  # so the first batch is parsed only once
            self._rewind()
        if entry and entry.get("header") and not self.header:
            self.header = Header(entry["header"][0], entry["header"][1], 0)
        if entry and must_go_back(entry, self.content(entry["encoding"]), growing=self._growing):
            self._note, self._went_back_to = entry["note"], entry["fragment"]["records"]
            entry = entry | entry["fragment"] if self._went_back_to else None
        elif entry and "fragment" in entry:
            self._fragment = {n: entry[n] for n in ("records", "fragment", "note") if n in entry}
        if entry and "records" not in entry:
            entry = entry | {"records": self._records_within(entry)}
        if entry and entry["encoding"] != self.file.encoding:
            entry = self._entry_after(entry["records"])
        self._count = entry["records"] if entry else 0
        if entry and self._fingerprinted:
            self._ends = Ends.resumed(entry, self._first_records)
        self._pieces = self._parse(entry)
        return self._count

    def read(self, limit: int) -> Batch | None:
        first = self._rows.stop
        if self._piece is None or first == len(self._piece.chunk.records):
            self._earlier, self._rows, first = self._delivered, range(0), 0
            self._piece = None
            try:
                self._piece = next(self._pieces)
            except StopIteration:
                return None
            if self._piece is None:
                return idle(self._columns)
        piece, chunk = self._piece, self._piece.chunk
        note, self._note = self._note, None
        rows = self._rows = range(first, min(first + (1 if note else limit), len(chunk.records)))
        previous = self._delivered
        prefix = previous if first and previous else piece.before
        self._delivered = piece.up_to(rows[-1], prefix)
        size, self._count = self.file.size, self._count + len(rows)
        records = self._with_partitions(chunk.records.slice(first, len(rows)))
        if self._fingerprinted:
            self._ends.add(records)
        unterminated = self._final and self._delivered.tail[-1:] not in b"\r\n"
        if unterminated:
            before = (previous or Prefix()).extent() | {"records": self._count - len(rows)}
            self._fragment = {"records": self._count, "fragment": before}
        return Batch(
            records=records,
            locate=partial(piece.locate, self.file.name, first),
            unreadable={i - first: why for i, why in sorted(chunk.unreadable.items()) if i in rows},
            origin=self.file.name,
            found=lambda: [*chunk.found(), *self._partitions],
            progress=self._stream.bytes_read / size if size else None,
            unterminated=self._delivered.extent().get("sha256", "?") if unterminated else "",
            note=note,
        )

    def entry(self, unread: int) -> Entry | None:
        prefix = self._delivered
        if unread and (piece := self._piece):
            kept = self._rows.stop - unread
            prefix = piece.up_to(kept - 1, piece.before) if kept else self._earlier
        # Until the fragment has been read again, the earlier entry stands, with its note.
        if prefix is None or self._count - unread == self._went_back_to:
            return None
        details = {"records": self._count - unread, "encoding": self.file.encoding}
        if self.header and not self.header.end:  # taken from the file before, by a follower
            details["header"] = [self.header.names, self.header.delimiter]
        if not self._fingerprinted:
            return prefix.extent() | details
        body = max(0, self._start - (prefix.size - len(prefix.tail)))
        first, last = first_records(prefix.head[self._start :]), last_records(prefix.tail[body:])
        # A live feed would pay for its last values at every record.
        values = self._ends.entry(self._count - unread, with_last=not (unread or self._growing))
        if self._fragment.get("records") == details["records"]:
            details |= self._fragment
        return prefix.entry(first, last) | values | details

    def close(self) -> None:
        self._blocks.close()

    def _rewind(self) -> None:
        self._blocks.close()
        self._blocks, self._data, self._final = self._stream.text(), b"", False
        self._piece, self._parsed, self.header = None, Prefix(), None

    def _first_records(self) -> pa.Table | None:
        with self._from_start(self.file.encoding) as reader, suppress(UrnstreamError):
            return reader.first_batch()
        return None

    def _from_start(self, encoding: str) -> "closing[TextReader]":
        file = replace(self.file, encoding=encoding, encoding_inherited=False)
        reader = TextReader(file, self._columns, None, self.header)
        reader.open(None)
        return closing(reader)

    def _records_within(self, entry: Entry) -> int:
        count = 0
        with self._from_start(entry["encoding"]) as reader:
            for piece in filter(None, reader._pieces):
                end = entry["bytes"] - piece.before.size
                count += int(np.searchsorted(piece.chunk.starts, end))
                if piece.chunk.ends[-1] >= end:
                    break
        return count

    def _entry_after(self, records: int) -> Entry | None:
        """Another encoding gives other bytes, but the same number of records."""
        with self._from_start(self.file.encoding) as reader:
            while reader._count < records and reader.read(records - reader._count):
                pass
            return reader.entry(0)

    def _with_partitions(self, records: pa.Table) -> pa.Table:
        """A folder gives its value to the records that have none of their own."""
        if not self._from_folders:
            return records
        columns = dict(zip(records.column_names, records.columns, strict=True))
        for name, value in self._from_folders.items():
            given = repeated(value, len(records))
            own = columns.get(name)
            columns[name] = given if own is None else pc.coalesce(own.cast(given.type), given)
        return pa.table([columns[name] for name in self._columns], self._columns)

    def _parse(self, entry: Entry | None) -> Iterator[Piece | None]:
        """Chunks that hold records, and None whenever there is nothing to give yet."""
        while (parser := self._choose_parser()) is None:
            if self._final:
                return
            yield from self._fill()
        self._start = parser.start
        skip = entry["bytes"] if entry else parser.start
        while self._parsed.size + len(self._data) <= skip and not self._final:
            self._consume(len(self._data))
            yield from self._fill()
            yield None
        self._consume(skip - self._parsed.size)
        if entry:
            self._check_resumed(entry, isinstance(parser, JsonParser))
            self._delivered = self._earlier = self._parsed
        if self.file.size is not None and not self._growing:
            self._blocks = (parser := ParsingAhead(parser)).blocks(self._blocks)
        while self._data or not self._final:
            self._check_encoding()
            data, before = self._data[:MAX_RECORD_BYTES], self._parsed
            try:
                chunk = parser.parse(data, self._final and len(data) == len(self._data))
            except Malformed as error:
                raise UrnstreamError(f"{self._here()}: {error}") from None
            if len(chunk.records):
                yield Piece(chunk, data, before)
                assert self._delivered  # by now to the last record, so that is not hashed again
                self._parsed, self._data = self._delivered, self._data[chunk.ends[-1] :]
            elif not chunk.used and self._final and len(data) < MAX_RECORD_BYTES:
                return
            self._consume(before.size + chunk.used - self._parsed.size)
            # What is left is most often the start of a record, but may be a fault to report.
            if not chunk.used or (self.file.size is not None and len(self._data) < len(data) / 2):
                yield from self._fill()

    def _choose_parser(self) -> Parser | None:
        head, name = self._data, self.file.name
        if (form := text_format(head, self._final, self.file.format)) is None:
            return None
        if self.file.lines:
            return LineParser(head, self._needed(), name)
        # A row with no header above it may well begin with a bracket.
        if form == "jsonl" and (self.file.format or not self.file.header):
            return JsonParser(head, self._columns, name, self._workers)
        header = self._find_header()
        self.header = header or self.header
        if header is None:
            return None
        own = [c for c in self._columns if find_column(c, header.names, name) is not None]
        return CsvParser(header, own or header.names[:1], name)

    def _needed(self) -> list[str]:
        return [column for column in self._columns if column not in self._from_folders]

    def _find_header(self) -> Header | None:
        if names := list(self.file.header):
            if self.header and self.header.names == names:  # so a restart keeps the delimiter
                return replace(self.header, end=0)
            return named_header(self._data, self._final, names, self._needed(), self.file.name)
        find = partial(find_header, columns=self._needed(), origin=self.file.name)
        if not (self.header or self._warn_of_header):
            return find(self._data, self._final)
        lines = self._data[: line_bounds(self._data, self._final)[-1]]
        try:
            return find(lines, True) if lines else None
        except UrnstreamError as error:
            if self.header:
                return self.header
            find(self._data, self._final)  # raises if it is too late for a header to come
            logging.getLogger("urnstream").warning("Waiting for a header: %s.", error)
            self._warn_of_header = False
            return None

    def _fill(self) -> Iterator[None]:
        if len(self._data) >= MAX_RECORD_BYTES:
            raise UrnstreamError(
                f"{self._here()}: this record is longer than the limit of "
                f"{MAX_RECORD_BYTES >> 20} MiB; remove it, or check the file's format"
            )
        while (block := next(self._blocks, None)) == b"":
            yield None
        self._data += block or b""
        self._final = block is None

    def _consume(self, size: int) -> None:
        self._parsed, self._data = self._parsed.plus(self._data[:size]), self._data[size:]

    def _check_encoding(self) -> None:
        """Text in another encoding is hardly ever valid UTF-8, once it goes beyond ASCII."""
        if self._doubt_encoding and not self._data.isascii():
            self._doubt_encoding, encoding = False, self.file.encoding
            with suppress(UnicodeError):
                raw = self._data.decode(errors="surrogatepass").encode(encoding, "surrogateescape")
                if not codecs.getincrementaldecoder("utf-8")().decode(raw).isascii():
                    raise UrnstreamError(
                        f"{self.file.name} looks like UTF-8, but the state's earlier input was "
                        f"read as {encoding}; give --encoding utf-8, or --encoding {encoding}"
                    )

    def _check_resumed(self, entry: Entry, is_json: bool) -> None:
        check = "sha256" if self._fingerprinted else "crc"
        if self._parsed.extent()[check] != entry[check]:
            raise Overwritten(f"{self.file.name} changed while it was read; run again")
        last, following = self._parsed.tail[-1:], self._data[:1]
        ended = last in b"\r\n" or following in b"\r\n"
        if not ended and not (
            is_json and last == b"}" and re.match(rb"\s*[,\]{]|\s*$", self._data)
        ):
            raise UrnstreamError(
                f"{self._here()} was read before it was complete, and has grown since; put a line "
                f"break after its first {len(self._parsed.tail.splitlines()[-1])} bytes, or start "
                "again with a new state; `urnstream run` waits for a line's end"
            )

    def _here(self) -> str:
        return f"{self.file.name}:{self._parsed.lines + 1}"
