"""Choosing the sink for a path."""

import os
import sys
from pathlib import Path

from urnstream.base.errors import UrnstreamError
from urnstream.contract import Sink, SinkRequest

_FORMATS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
}
_CODECS = {".gz": "gzip", ".zst": "zstd"}


def create(request: SinkRequest) -> Sink:
    path = Path(request.target)
    stream = request.target == "-" or path.is_fifo() or path.is_char_device()
    codec = _CODECS.get(path.suffix.lower())
    suffix = (path.with_suffix("") if codec else path).suffix.lower()
    form = request.format or _FORMATS.get(suffix, "jsonl" if stream else None)
    if form is None or (form == "parquet" and codec):
        raise UrnstreamError(
            f"The name {path} gives no format. End it in .csv, .jsonl or .parquet "
            "(text may add .gz or .zst), or give --output-format."
        )
    # Relative to the state, so that the two can be moved together.
    name = f"file:{os.path.relpath(path.resolve(), (request.state or Path()).resolve())}"
    if form == "parquet":
        from urnstream_connectors.files.parquet_sink import ParquetFile, ParquetFolder

        if stream and (request.state or sys.stdout.isatty()):
            raise UrnstreamError(
                "Parquet cannot go to a terminal or resume in a pipe. Give -o FILE."
            )
        return ParquetFolder(name, request) if request.state else ParquetFile(name, request, stream)

    from urnstream_connectors.files.text_sink import TextFile, TextStream

    return TextStream(request, form, codec) if stream else TextFile(name, request, form, codec)
