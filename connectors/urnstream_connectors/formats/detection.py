"""Which text format some bytes are in, whatever brought them."""

import re

from urnstream_connectors.formats.chunks import BOM

_FIRST_TWO = re.compile(rb"\s*(\S?)\s*(\S?)")
_WITHIN_BYTES = 1 << 16


def text_format(head: bytes, final: bool, named: str | None) -> str | None:
    """The named format, or else the one that the text begins like. None if more of it is needed.

    A parser needs two characters that are not blank, so even a named format waits for them.

    >>> [text_format(head, False, None) for head in (b' {"k"', b"k,o", b" [")]
    ['jsonl', 'csv', None]
    """
    first, second = next(_FIRST_TWO.finditer(head[:_WITHIN_BYTES].removeprefix(BOM))).groups()
    if not (second or (first and final) or len(head) > _WITHIN_BYTES) or head == BOM[:2]:
        return None
    return named or ("jsonl" if first in (b"{", b"[") else "csv")
