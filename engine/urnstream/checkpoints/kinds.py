"""Telling from its content which of our results a file is, if any."""

import re
from collections.abc import Sequence
from enum import StrEnum

import pyarrow as pa
import pyarrow.parquet as pq

from urnstream.base.durable import Location
from urnstream.checkpoints import format as checkpoint

_HEAD_BYTES = 4 << 20
_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5": "zstd"}
_JSON_NAME = re.compile(r'[{,]"((?:[^"\\]|\\.)*)":')
_ROW_STARTS = re.compile(r'\{"(position|key)":"')
_REPORT = re.compile(
    r"<!doctype html>\n<html .*\n.*Content-Security-Policy.*\n"
    r"<title>(How good were the forecasts|Would these (bets|quotes) have paid)\?</title>"
)
_FITTED = re.compile(
    r"# Log loss \S+, against \S+ when flat\.\n([a-z-]+ = .*\n)+prior = .*\n(half-life = .*\n)?"
)


class Kind(StrEnum):
    FORECASTS = "the forecasts of a replay or a run"
    PREDICTIONS = "the output of predict"
    REJECTS = "a file of rejects"
    REPORT = "a report"
    FITTED = "a config as fit wrote it"
    SAVED_STATE = "a saved state"


def kind_of_table(names: Sequence[str]) -> str:
    if {*names} - {"code"} == {"position", "text", "reason"}:
        return Kind.REJECTS
    if [*names[:1]] == ["key"] and {"seq", "n", "dispersion"} <= {*names}:
        return Kind.FORECASTS if "outcome" in names else Kind.PREDICTIONS
    return f"a table of {', '.join(names)}"


def kind_of_file(file: Location) -> str | None:
    """None for a file with nothing in it."""
    if not file.is_file():
        return "not a file"
    try:
        if _magic(file) == b"PAR1":
            return _kind_of_parquet(file)
        head = _head(file)
    except (pa.ArrowException, OSError, checkpoint.DamagedCheckpoint):
        return "unreadable"
    if _REPORT.match(head):
        return Kind.REPORT
    if _FITTED.fullmatch(head):
        return Kind.FITTED
    line, ended, _ = head.partition("\n")
    # A crash can cut the first row short, and a reject can be longer than the head.
    if not (ended or line.rstrip().endswith("}")) and (start := _ROW_STARTS.match(line)):
        return Kind.REJECTS if start[1] == "position" else Kind.FORECASTS
    names = _JSON_NAME.findall(line) if line.startswith("{") else re.split("[,\t]", line)
    return kind_of_table(names) if head else None


def _kind_of_parquet(file: Location) -> str:
    with file.open("rb") as raw:
        schema = pq.read_schema(raw)
    if b"urnstream.crc32" not in (schema.metadata or {}):
        return kind_of_table(schema.names)
    in_use = checkpoint.read_header(file).job or re.match(r"checkpoint-\d{12}\.", file.name)
    return "a checkpoint" if in_use else Kind.SAVED_STATE


def _magic(file: Location) -> bytes:
    with file.open("rb") as raw:
        return raw.read(4)


def _head(file: Location) -> str:
    head = bytearray()
    with file.open("rb") as raw, pa.input_stream(raw, _CODECS.get(_magic(file)[:2])) as stream:
        try:
            while len(head) < _HEAD_BYTES and (piece := stream.read(256)):
                head += piece
        except OSError:
            if not head:  # otherwise it is an archive that a crash cut short
                raise
    return head.decode(errors="replace")
