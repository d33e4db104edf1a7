"""Turns text in any encoding into UTF-8."""

import codecs
from collections.abc import Iterable, Iterator


def is_encoding(name: str) -> bool:
    try:
        "".encode(name)
    except LookupError:
        return False
    return True


def codec_name(encoding: str) -> str:
    """One spelling for each encoding. The parsers pass over UTF-8's byte-order mark."""
    return codecs.lookup(encoding).name.removesuffix("-sig")


def as_utf8(blocks: Iterable[bytes], encoding: str, *, complete: bool = True) -> Iterator[bytes]:
    """Bytes that are not text stay invalid, to spoil only their own field.

    Empty blocks are passed on. Input that is not `complete` may end within a character.
    """
    if codec_name(encoding) == "utf-8":
        yield from blocks
        return
    decode = codecs.getincrementaldecoder(encoding)("surrogateescape").decode
    for block in blocks:
        if (text := decode(block)) or not block:
            yield text.encode(errors="surrogatepass")
    if text := decode(b"", complete):
        yield text.encode(errors="surrogatepass")
