"""Standard output for rows."""

import io
import sys
from typing import BinaryIO


def standard_output() -> BinaryIO:
    """Always buffered. Under PYTHONUNBUFFERED, a signal could cut a write short unnoticed."""
    if isinstance(sys.stdout.buffer, io.RawIOBase):
        return open(sys.stdout.fileno(), "wb", closefd=False)
    return sys.stdout.buffer
