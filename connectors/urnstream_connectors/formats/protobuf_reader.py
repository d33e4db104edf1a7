"""Reads the Protobuf messages of one schema, which protoc compiles from the registry's text."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Container, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.message import DecodeError

from urnstream.base.errors import quoted
from urnstream_connectors.formats.framing import FRAME_BYTES, Schema, plain_float

_MAIN = "urnstream-schema.proto"
_SAFE_PATH = re.compile(r"(\w[\w.-]*/)*\w[\w.-]*")
# A registry may spell a map out as a list of entries, with an option that protoc refuses.
_MAP_ENTRY = re.compile(r"option\s+map_entry\s*=\s*true\s*;")

Convert = Callable[[Any], Any]


class ProtobufReader:
    def __init__(self, schema: Schema, columns: Sequence[str]) -> None:
        pool = descriptor_pool.DescriptorPool()
        files = _compiled(schema)
        for file in files:
            pool.Add(file)
        types = pool.FindFileByName(_MAIN).message_types_by_name
        self._types = [types[declared.name] for declared in files[-1].message_type]
        self._wanted = frozenset(name.partition(".")[0] for name in columns)
        self._parser = cache(self._parser_for)
        self._converter = cache(self._converter_for)

    def record(self, message: bytes, *, whole: bool) -> Any:
        indexes, start = _message_indexes(message)
        parse, convert = self._parser(indexes, whole)
        try:
            return convert(parse(message[start:]))
        except (DecodeError, json_format.Error, TypeError) as error:
            raise ValueError(error) from None

    def columns(self, messages: list[bytes]) -> None:
        return None

    def _parser_for(self, indexes: tuple[int, ...], whole: bool) -> tuple[Convert, Convert]:
        types = self._types
        for index in indexes:
            if index >= len(types):
                raise ValueError(f"it has no message type at {list(indexes)}")
            kind = types[index]
            types = [inner for inner in kind.nested_types if not inner.GetOptions().map_entry]
        parse = message_factory.GetMessageClass(kind).FromString
        return parse, self._converter(kind, None if whole else self._wanted)

    def _converter_for(self, kind: Any, wanted: Container[str] | None = None) -> Convert:
        """From a message to what JSON would hold. An optional field that is not set is left out."""
        if kind.file.package == "google.protobuf":  # times, wrappers and the like
            return partial(json_format.MessageToDict, preserving_proto_field_name=True)
        fields = [
            (field.name, field.has_presence, self._field_converter(field))
            for field in kind.fields
            if wanted is None or field.name in wanted
        ]
        return lambda message: {
            name: convert(getattr(message, name)) if convert else getattr(message, name)
            for name, optional, convert in fields
            if not optional or message.HasField(name)
        }

    def _field_converter(self, field: Any) -> Convert | None:
        if field.message_type and field.message_type.GetOptions().map_entry:
            each = self._value_converter(field.message_type.fields_by_name["value"]) or _same
            return lambda items: {str(key): each(items[key]) for key in sorted(items)}
        convert = self._value_converter(field)
        if field.is_repeated:
            return (lambda values: list(map(convert, values))) if convert else list
        return convert

    def _value_converter(self, field: Any) -> Convert | None:
        if kind := field.message_type:
            return lambda message: self._converter(kind)(message)  # late, since it may be recursive
        if field.enum_type:
            names = {value.number: value.name for value in reversed(field.enum_type.values)}
            return lambda number: names.get(number, number)
        if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
            return partial(plain_float, single=field.type == field.TYPE_FLOAT)
        return None


def _same(value: Any) -> Any:
    return value


def _compiled(schema: Schema) -> list[Any]:
    """The descriptor of each file, after those that it imports."""
    with tempfile.TemporaryDirectory() as folder:
        sources, output = Path(folder, "sources"), Path(folder, "descriptors")
        for name, text in {**schema.references, _MAIN: schema.text}.items():
            if not _SAFE_PATH.fullmatch(name):
                raise ValueError(f"it imports {quoted(name)}, which is not a plain relative path.")
            (sources / name).parent.mkdir(parents=True, exist_ok=True)
            (sources / name).write_text(_MAP_ENTRY.sub("", text), "utf-8")
        protoc = [sys.executable, "-P", "-m", "grpc_tools.protoc", f"-I{sources}"]
        command = [*protoc, "--include_imports", f"-o{output}", _MAIN]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise ValueError(" ".join(done.stderr.split()))
        return list(descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file)


def _message_indexes(message: bytes) -> tuple[tuple[int, ...], int]:
    """The path to the message's type among those of its schema, and where the record starts.

    It follows the frame, as a count and then the indexes, in zigzag varints. A count of 0 is (0,).

    >>> _message_indexes(bytes([0, 0, 0, 0, 7, 4, 2, 0]))
    ((1, 0), 8)
    """
    if message[FRAME_BYTES : FRAME_BYTES + 1] == b"\0":
        return (0,), FRAME_BYTES + 1
    numbers, value, shift = [], 0, 0
    for end, byte in enumerate(message[FRAME_BYTES : FRAME_BYTES + 64], FRAME_BYTES + 1):
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            if value & 1:
                break
            numbers.append(value >> 1)
            value = shift = 0
            if len(numbers) > numbers[0]:
                return tuple(numbers[1:]) or (0,), end
    raise ValueError("it does not say which message type it has")
