"""Choosing the sink for a path."""

import sys
from pathlib import Path

from urnstream.base.durable import location
from urnstream.base.errors import UrnstreamError
from urnstream.base.objects import ObjectPath
from urnstream.checkpoints.ownership import SHARED_REJECTS, sink_name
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
    path = location(request.target)
    name = sink_name(path, request.state or Path())
    if isinstance(path, ObjectPath):
        return _in_bucket(name, path, request)
    stream = request.target == "-" or path.is_fifo() or path.is_char_device()
    codec = _CODECS.get(path.suffix.lower())
    suffix = (path.with_suffix("") if codec else path).suffix.lower()
    form = request.format or _FORMATS.get(suffix, "jsonl" if stream else None)
    if form is None or (form == "parquet" and codec):
        raise UrnstreamError(
            f"The name {path} gives no format. End it in .csv, .jsonl or .parquet "
            "(text may add .gz or .zst), or give --output-format."
        )
    if form == "parquet":
        from urnstream_connectors.files.parquet_sink import ParquetFile, ParquetFolder

        if stream and (request.state or sys.stdout.isatty()):
            raise UrnstreamError(
                "Parquet cannot go to a terminal or resume in a pipe. Give -o FILE."
            )
        return ParquetFolder(name, request) if request.state else ParquetFile(name, request, stream)

    from urnstream_connectors.files.shared_rejects import SharedRejects
    from urnstream_connectors.files.text_sink import TextFile, TextStream

    if stream:
        return TextStream(request, form, codec)
    shared = request.target == SHARED_REJECTS and request.only_if_used and not request.state
    return (SharedRejects if shared else TextFile)(name, request, form, codec)


def _in_bucket(name: str, path: ObjectPath, request: SinkRequest) -> Sink:
    from urnstream_connectors.files.bucket_sink import ParquetObject, ParquetPrefix

    if (request.format or _FORMATS.get(path.suffix.lower())) != "parquet" or not path.key:
        raise UrnstreamError(
            f"{path} is in a bucket, where an output must be Parquet, since an object cannot be "
            "added to. Give a name that ends in .parquet."
        )
    return (ParquetPrefix if request.state else ParquetObject)(name, request)
