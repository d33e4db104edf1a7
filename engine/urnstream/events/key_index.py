"""Numbers for keys, in order of first sight."""

import secrets
import struct

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import Bytes, Int32s, Int64s, grown, to_arrow, values_of, view
from urnstream.base.errors import UrnstreamError
from urnstream.base.labels import TEXT
from urnstream.kernels.counting.keys import number_texts, rehash

MAX_KEYS = 1_000_000_000


class KeyIndex:
    """Texts and their numbers, at about 30 bytes each beside the text itself."""

    def __init__(self) -> None:
        self._table = np.zeros(1024, np.int64)
        self._ends = np.zeros(1, np.int64)
        self._text = np.zeros(16, np.uint8)
        self._size = 0
        self._listed: pa.Array | None = None  # the last result of `texts`
        self._seed = secrets.randbits(63)  # so that no feed's keys collide run after run

    def __len__(self) -> int:
        return self._size

    def numbers(self, texts: pa.Array, *, add: bool) -> Int32s:
        """The number of each text: a new one with `add`, else -1, for one that is unknown."""
        if pa.types.is_dictionary(texts.type):
            picks = values_of(texts.indices, np.int32)
            numbers = self.numbers(texts.dictionary, add=False).take(picks)
            if add and len(unknown := np.flatnonzero(numbers < 0)):
                new = texts.dictionary.take(to_arrow(picks[unknown]))
                numbers[unknown] = self.numbers(new, add=True)
            return numbers
        offsets, data = values_of(texts, np.int64, extra=1), view(texts.buffers()[2], np.uint8)
        return self._numbers(offsets, data, add)

    def number(self, text: bytes, *, add: bool) -> Int32s:
        """As `numbers` for one text, without the cost of Arrow."""
        offsets = np.frombuffer(struct.pack("=2q", 0, len(text)), np.int64)
        return self._numbers(offsets, np.frombuffer(text, np.uint8), add)

    def texts(self) -> pa.Array:
        """Every text, in order of number."""
        size = self._size  # read first: another thread may be adding, and the buffers only grow
        if (texts := self._listed) is None or len(texts) != size:
            buffers = [None, pa.py_buffer(self._ends), pa.py_buffer(self._text)]
            texts = self._listed = pa.Array.from_buffers(TEXT, size, buffers)
        return texts

    def truncate(self, size: int) -> None:
        """Forget the texts from this number on."""
        if size < self._size:
            self._table[self._table & 0xFFFFFFFF > size] = 0
            rehash(self._table, table := np.zeros_like(self._table))
            self._table, self._size, self._listed = table, size, None

    def _numbers(self, offsets: Int64s, data: Bytes, add: bool) -> Int32s:
        if len(data) < 8:
            data = np.frombuffer(data.tobytes() + bytes(8), np.uint8)
        numbers = np.empty(max(len(offsets) - 1, 0), np.int32)
        if add and len(numbers):
            self._reserve(len(numbers), offsets.item(-1) - offsets.item(0))
        known = (self._table, self._ends, self._text, self._size, self._seed)
        self._size = number_texts(*known, offsets, data, add, numbers)
        return numbers

    def _reserve(self, texts: int, text_bytes: int) -> None:
        size = self._size + texts
        if size > MAX_KEYS:
            raise UrnstreamError(f"A state holds {MAX_KEYS:,} keys. Split the keys over several.")
        self._listed = None  # which would keep the arrays alive once they have moved
        self._text = grown(self._text, self._ends.item(self._size) + text_bytes + 16)
        self._ends = grown(self._ends, size + 1)
        if 3 * size > 2 * len(self._table):
            table = np.zeros(1 << (3 * size // 2).bit_length(), np.int64)
            rehash(self._table, table)
            self._table = table
