"""The columns that folders such as `city=Oslo/` give to the files in them."""

from collections.abc import Mapping
from pathlib import PurePath
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from urnstream_connectors.formats import binary
from urnstream_connectors.formats.names import find_column

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def partitions_of(path: str) -> dict[str, str]:
    """
    >>> partitions_of("logs/city=New%20York/a=b.csv")
    {'city': 'New York'}
    """
    pairs = (unquote(part).partition("=") for part in PurePath(path).parent.parts)
    return {name: value for name, equals, value in pairs if equals}


def partition_value(partitions: Mapping[str, str], column: str, origin: str) -> str | None:
    place = find_column(column, list(partitions), origin)
    return None if place is None else list(partitions.values())[place]


def repeated(value: str | None, rows: int) -> pa.Array:
    label = None if value is None or value == _HIVE_NULL else value.encode(errors="replace")
    return binary.pack([label]).view(pa.string()).take(binary.to_indices(np.zeros(rows, np.int64)))
