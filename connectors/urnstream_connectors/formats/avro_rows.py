"""Output rows as Avro records."""

import json
import re
from itertools import chain, count

import pyarrow as pa
import pyarrow.compute as pc
import pyruhvro

_TIME = {"type": "long", "logicalType": "timestamp-micros"}


class AvroRows:
    """Every field may be null, and is by default, so a column can be added or taken away later."""

    def __init__(self, schema: pa.Schema) -> None:
        self._names = _field_names(schema.names)
        self._types, types = zip(*map(_types, schema.types), strict=True)
        fields = [
            {"name": name, "type": ["null", kind], "default": None}
            | ({"doc": column} if name != column else {})
            for column, name, kind in zip(schema.names, self._names, types, strict=True)
        ]
        record = {"type": "record", "name": "Row", "namespace": "urnstream", "fields": fields}
        self.schema = json.dumps(record)

    def encode(self, rows: pa.RecordBatch) -> list[bytes]:
        columns = []
        for column, kind in zip(rows.columns, self._types, strict=True):
            if pa.types.is_floating(kind):
                column = pc.if_else(pc.is_finite(column), column, None)  # as in JSON
            columns.append(column.cast(kind, safe=False))
        batch = pa.record_batch(columns, self._names)
        parts = pyruhvro.serialize_record_batch(batch, self.schema, 1)
        return [*chain.from_iterable(part.to_pylist() for part in parts)]


def _types(kind: pa.DataType) -> tuple[pa.DataType, object]:
    """The Arrow type to write a column from, and its Avro type."""
    if pa.types.is_floating(kind):
        return pa.float64(), "double"
    if pa.types.is_integer(kind):
        return pa.int64(), "long"
    if pa.types.is_boolean(kind):
        return kind, "boolean"
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us"), _TIME
    return pa.string(), "string"


def _field_names(columns: list[str]) -> list[str]:
    """Avro allows only ASCII letters, digits and underscores. A name that it allows is kept.

    >>> _field_names(["p_a b", "p_a_b", "1st"])
    ['p_a_b_2', 'p_a_b', '_1st']
    """
    plain = [re.sub(r"^(?=\d|$)|\W", "_", column, flags=re.ASCII) for column in columns]
    taken = set(plain) & set(columns)
    for place, (column, name) in enumerate(zip(columns, plain, strict=True)):
        if name != column:
            choices = chain([name], (f"{name}_{number}" for number in count(2)))
            plain[place] = next(choice for choice in choices if choice not in taken)
            taken.add(plain[place])
    return plain
