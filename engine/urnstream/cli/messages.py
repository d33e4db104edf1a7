"""Messages on standard error, as text for people or as JSON for programs."""

import json
import logging
import sys
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

import typer

from urnstream.base.errors import printable


class LogFormat(StrEnum):
    text = "text"
    json = "json"


LogFormatOption = Annotated[LogFormat, typer.Option(help="Of messages on standard error.")]


class _Messages(logging.Handler):
    style = LogFormat.text

    def emit(self, record: logging.LogRecord) -> None:
        if self.style is LogFormat.text:
            line = printable(self.format(record))
        else:
            time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            level = record.levelname.lower()
            line = json.dumps({"time": time, "level": level, "message": self.format(record)})
        print(line, file=sys.stderr)


MESSAGES = _Messages()
