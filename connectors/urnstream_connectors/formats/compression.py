"""Turns a file object into blocks of plain bytes."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from io import BufferedReader
from typing import IO, Any

import pyarrow as pa

SIGNATURE_BYTES = 512
_LONG_LINE_BYTES = 1 << 16
EXTENSION = re.compile(r"\.(gz|zst|bz2|xz|lz4|zip)$")
DAMAGED = EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException
"""What the libraries raise for bad data, besides `OSError`."""


class Unsupported(Exception):
    """The content is of a kind that is not read. The message ends a sentence about the input."""


def _only_member(file: BufferedReader) -> IO[bytes]:
    if not file.seekable():
        raise Unsupported("it is a zip archive, which cannot come through a pipe; name the file")
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/", name)]
    if {"[Content_Types].xml", "mimetype"} & set(names):
        raise Unsupported("it is an Excel or other office document; save it as CSV")
    if len(names) != 1:
        raise Unsupported(f"it is a zip archive of {len(names)} files; unpack it first")
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # a password, or a method that Python lacks
        raise Unsupported(f"it is a zip archive that needs unpacking first ({error})") from None


_OPENERS: dict[bytes, Callable[[BufferedReader], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18": lambda file: pa.CompressedInputStream(file, "zstd"),
    rb"\x04\x22\x4d\x18": lambda file: pa.CompressedInputStream(file, "lz4"),
    rb"BZh\d(1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"PK(\x03\x04|\x05\x06)": _only_member,
}
_NOT_READ = {
    rb"(?s).{257}ustar( *)\x00": "a tar archive; unpack it first",
    rb"7z\xbc\xaf": "a 7z archive; unpack it first",
    rb"Rar!\x1a": "a RAR archive; unpack it first",
    rb"\x1f\x9d|\xff\x06\x00\x00sNaPpY": "compressed with Snappy or `compress`; unpack it first",
    b"|".join(_OPENERS): "an archive within an archive; unpack it first",
    rb"\xd0\xcf\x11\xe0": "an Excel or other office document; save it as CSV",
    rb"Obj\x01": "an Avro file; convert it to Parquet",
    rb"ORC[\x00-\x08\x11]|ORC\n[\x00-\x08]": "an ORC file; convert it to Parquet",
    rb"ARROW1\x00": "an Arrow or Feather file; convert it to Parquet",
    rb"SQLite format 3\x00": "an SQLite database; export the table as CSV",
}


def is_compressed(start: bytes) -> bool:
    return any(re.match(signature, start) for signature in _OPENERS)


def decompressed(file: BufferedReader, block_bytes: int, *, eager: bool = False) -> Iterator[bytes]:
    """The first bytes tell the codec. If `eager`, a block is whatever has arrived."""
    start, stream = file.peek(SIGNATURE_BYTES), file
    for signature, opener in _OPENERS.items():
        if re.match(signature, start):
            stream = opener(file)
    read = stream.read1 if eager and not isinstance(stream, pa.NativeFile) else stream.read
    if stream is file and not eager and file.seekable():
        read = partial(_read_to_line_end, file)
    block = read(block_bytes)
    for signature, kind in _NOT_READ.items():
        if re.match(signature, block):
            raise Unsupported(f"it is {kind}")
    while block:
        yield block
        block = read(block_bytes)


def _read_to_line_end(file: BufferedReader, size: int) -> bytes:
    """A little more than `size`, so that a parser can take the block without a copy."""
    start = file.tell()
    file.seek(start + size)
    size += len(file.readline(min(size, _LONG_LINE_BYTES)))
    file.seek(start)
    return file.read(size)
