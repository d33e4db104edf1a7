"""Reads the Avro messages of one schema.

pyruhvro decodes a batch some forty times faster than fastavro, but knows fewer types. So it is
used when the schema has no recursion and no `fixed`, and each wanted column is a plain value.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from io import BytesIO
from itertools import count
from typing import Any

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyruhvro

from urnstream.base.labels import as_text, valid_text
from urnstream_connectors.formats import binary
from urnstream_connectors.formats.framing import (
    FRAME_BYTES,
    Parsed,
    Schema,
    broken,
    plain_float,
    schema_id,
)

_PLAIN = ("string", "int", "long", "float", "double", "boolean", "enum", "null")
# Each logical type's unit, and what follows its text.
_TIMES = {"date": ("D", "")} | {
    f"{local}timestamp-{name}": (unit, "" if local else "Z")
    for local in ("", "local-")
    for name, unit in (("millis", "ms"), ("micros", "us"), ("nanos", "ns"))
}
_TAG = "urnstream-"  # begins the names of the logical types that are registered below
# pyruhvro does not notice bytes left over, so each message is given a last field to end on.
_END, _END_BYTES, _END_VALUE = "urnstream_end", b"\xaa\xd5\xaa\xd5\x02", 357_913_941
_LEFT_OVER = "it has bytes left over, or too few"


def _time_text(unit: Any, zone: str, value: int, *_: object) -> str:
    return f"{np.datetime64(value, unit)}{zone}"


# fastavro's own readers would fail on a year past 9999, and add digits to a float.
fastavro.read.LOGICAL_READERS.update(
    {
        f"{kind}-{_TAG}{logical}": partial(_time_text, *spelling)
        for kind in ("int", "long")
        for logical, spelling in _TIMES.items()
    }
    | {
        f"float-{_TAG}": lambda value, *_: plain_float(value, single=True),
        f"double-{_TAG}": lambda value, *_: plain_float(value),
    }
)


class AvroReader:
    def __init__(self, schema: Schema, columns: Sequence[str]) -> None:
        self._named: dict[str, Any] = {}
        try:
            for text in (*schema.references.values(), schema.text):
                self._schema: Any = fastavro.parse_schema(_tagged(json.loads(text)), self._named)
        except Exception as error:  # the library has no common class for them
            raise ValueError(f"it is not valid Avro ({error}).") from None
        self._columns, self._bulk_schema = columns, ""
        with suppress(ValueError):  # pyruhvro cannot read these, so they are left to fastavro
            self._leaves = [self._leaf(name.split(".")) for name in columns]
            wire = self._on_the_wire(self._schema, (), count())
            if columns and isinstance(wire, dict) and "fields" in wire:
                wire["fields"].append({"name": _END, "type": "long"})
                pyruhvro.deserialize_array([], json.dumps(wire))
                self._bulk_schema = json.dumps(wire)

    def record(self, message: bytes, *, whole: bool) -> Any:
        stream = BytesIO(message[FRAME_BYTES:])
        try:
            record = fastavro.schemaless_reader(stream, self._schema, None)
        except Exception as error:  # bad bytes can raise nearly anything
            raise ValueError(str(error) or "it ends too soon") from None
        if stream.read(1):
            raise ValueError(_LEFT_OVER)
        return record

    def columns(self, messages: list[bytes]) -> Parsed | None:
        if not self._bulk_schema:
            return None
        bodies = [message[FRAME_BYTES:] + _END_BYTES for message in messages]
        causes: dict[int, object] = {}
        records = pa.Table.from_batches(
            self._decoded(bodies, 0, causes) or self._decoded([], 0, {})
        )
        if causes:
            rows = np.full(len(bodies), -1)
            rows[np.delete(np.arange(len(bodies)), list(causes))] = np.arange(len(records))
            records = records.take(binary.to_indices(rows))
        misread = pc.not_equal(records[_END].combine_chunks(), _END_VALUE)
        causes |= dict.fromkeys(pc.indices_nonzero(misread).to_pylist(), _LEFT_OVER)
        columns = []
        for name, leaf in zip(self._columns, self._leaves, strict=True):
            texts, invalid = valid_text(_texts(records, name.split("."), leaf))
            causes |= dict.fromkeys(np.flatnonzero(invalid).tolist(), f"{name!r} is not UTF-8 text")
            columns.append(texts.cast(pa.string()))
        reasons = {row: broken(schema_id(messages[row]), cause) for row, cause in causes.items()}
        return pa.table(columns, list(self._columns)), reasons

    def _decoded(self, bodies: list[bytes], first: int, causes: dict[int, object]) -> list[Any]:
        """Batches of the good ones. One bad message fails a whole call, so halves are tried."""
        try:
            return [pyruhvro.deserialize_array(bodies, self._bulk_schema)]
        except ValueError as error:
            if len(bodies) == 1:
                causes[first] = error
                return []
        half = len(bodies) // 2
        earlier = self._decoded(bodies[:half], first, causes)
        return earlier + self._decoded(bodies[half:], first + half, causes)

    def _resolved(self, schema: Any) -> Any:
        """A list for a union, and a dict for any other type."""
        return self._named.get(schema, {"type": schema}) if isinstance(schema, str) else schema

    def _leaf(self, path: Sequence[str]) -> dict[str, Any] | None:
        """The type of a plain value, or None if there is no such field. Or else ValueError."""
        schema = self._resolved(self._schema)
        for step in path:
            if isinstance(schema, list) or schema["type"] != "record":
                raise ValueError
            types = [field["type"] for field in schema["fields"] if field["name"] == step]
            if not types:
                return None
            if isinstance(types[0], list) and len(types[0]) == 2 and "null" in types[0]:
                types = [branch for branch in types[0] if branch != "null"]
            schema = self._resolved(types[0])
        if isinstance(schema, list) or schema["type"] not in _PLAIN:
            raise ValueError
        if schema.get("logicalType", "").startswith("time-"):
            raise ValueError
        return dict(schema)

    def _on_the_wire(self, schema: Any, within: tuple[str, ...], names: Iterator[int]) -> Any:
        """A schema for the same bytes, in types that pyruhvro knows. Or else ValueError."""
        schema = self._resolved(schema)
        if isinstance(schema, list):
            return [self._on_the_wire(branch, within, names) for branch in schema]
        kind, name = schema["type"], f"type{next(names)}"
        if kind == "record" and schema["fields"] and schema["name"] not in within:
            inner = partial(self._on_the_wire, within=(*within, schema["name"]), names=names)
            fields = [{"name": f["name"], "type": inner(f["type"])} for f in schema["fields"]]
            return {"type": kind, "name": name, "fields": fields}
        if kind in ("array", "map"):
            part = "items" if kind == "array" else "values"
            return {"type": kind, part: self._on_the_wire(schema[part], within, names)}
        if kind == "enum":
            return {"type": kind, "name": name, "symbols": schema["symbols"]}
        if kind == "bytes":
            return "string"  # which is written alike, and is not checked for UTF-8
        if kind not in _PLAIN:
            raise ValueError
        return kind


def _tagged(schema: Any) -> Any:
    """The schema with our logical types on its floats and times."""
    if isinstance(schema, list):
        return list(map(_tagged, schema))
    if isinstance(schema, str):
        return {"type": schema, "logicalType": _TAG} if schema in ("float", "double") else schema
    if schema["type"] in ("float", "double"):
        return _tagged(schema["type"])
    if schema["type"] in ("int", "long") and schema.get("logicalType") in _TIMES:
        return schema | {"logicalType": _TAG + schema["logicalType"]}
    if schema["type"] == "string":
        return "string"  # a UUID stays as it was written
    inner = {part: _tagged(schema[part]) for part in ("items", "values") if part in schema}
    if "fields" in schema:
        inner["fields"] = [
            {"name": f["name"], "type": _tagged(f["type"])} for f in schema["fields"]
        ]
    return schema | inner


def _texts(records: pa.Table, path: list[str], leaf: dict[str, Any] | None) -> pa.Array:
    if leaf is None:
        return pa.nulls(len(records), pa.string())
    values = records[path[0]].combine_chunks()
    values = pc.struct_field(values, path[1:]) if path[1:] else values
    logical = leaf.get("logicalType", "")
    if not (logical.startswith(_TAG) and (spelling := _TIMES.get(logical.removeprefix(_TAG)))):
        return as_text(values, "")
    unit, zone = spelling
    if unit == "D":
        return values.cast(pa.int32(), safe=False).cast(pa.date32()).cast(pa.string())
    texts = values.cast(pa.int64()).cast(pa.timestamp(unit)).cast(pa.string())
    return pc.binary_join_element_wise(pc.replace_substring(texts, " ", "T"), zone, "")
