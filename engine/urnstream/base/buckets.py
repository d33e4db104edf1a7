"""Requests to an object store, which outlast throttling and short outages."""

import logging
import os
import re
import time
from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache
from importlib.util import find_spec
from typing import Any, TypeVar

from urnstream.base.errors import UrnstreamError

Result = TypeVar("Result")

PATIENCE_SECONDS = 120.0
_LONGEST_PAUSE_SECONDS = 4.0
_TIMEOUT_SECONDS = 30
_BYTES_PER_TIMEOUT = 16 << 20
_PASSING_STATUSES = {"408", "409", "429"}  # 409: two conditional writes met, and both may try again
_REMEDY = "Check the bucket's name, the keys, the region and the endpoint."


class StoreError(UrnstreamError):
    """The store gave no answer, or refused. That says nothing about what it holds."""


class Denied(StoreError):
    """These keys may not do that."""


class Conflict(StoreError):
    """The object is not in the version that the request named."""


def request(
    bucket: str,
    name: object,
    send: Callable[[Any], Result],
    *,
    size: int = 0,
    patient: bool = True,
) -> Result:
    """Call `send` with the client of `s3://bucket`, and again while the trouble may pass.

    `name` is for messages. `size` is the number of bytes to upload, which are given time.
    """
    if not find_spec("obstore"):
        raise StoreError(f"{name} needs the extra for buckets. In a clone: pip install '.[s3]'")
    from obstore import exceptions

    variables = [item for item in os.environ.items() if re.match("AWS_|GOOGLE_|AZURE_", item[0])]
    timeout = _TIMEOUT_SECONDS << (size // _BYTES_PER_TIMEOUT).bit_length()
    deadline, pause = None, 0.1
    while True:
        try:
            return send(_client(bucket, timeout, frozenset(variables)))
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
            raise Conflict(
                f"Another process has written {name} meanwhile. Stop it, and run again."
            ) from None
        except exceptions.BaseError as error:
            status, cause = _explained(error)
        if status and status < "500" and status not in _PASSING_STATUSES:
            kind = Denied if status == "403" else StoreError
            raise kind(f"The store refuses {name}: {cause}. {_REMEDY}")
        if deadline is None and patient:
            deadline = time.monotonic() + PATIENCE_SECONDS
            logging.getLogger("urnstream").warning(
                "Cannot reach %s: %s. Trying for up to %d s.", name, cause, PATIENCE_SECONDS
            )
        if deadline is None or time.monotonic() >= deadline:
            raise StoreError(f"Cannot reach {name}: {cause}. {_REMEDY}")
        time.sleep(pause := min(2 * pause, _LONGEST_PAUSE_SECONDS))


@lru_cache(maxsize=16)
def _client(bucket: str, timeout_seconds: int, variables: frozenset[tuple[str, str]]) -> Any:
    """The library reads the variables itself. They are named so that a change makes a new one."""
    from obstore.store import from_url

    for name, value in variables:
        if name.startswith("AWS_ENDPOINT") and not re.match(r"https?://\S+$", value):
            raise StoreError(f"{name} is {value!r}. Give an address such as https://host:port.")
    return from_url(
        bucket,
        # Plain HTTP is used only with an endpoint that names it.
        client_options={"allow_http": True, "timeout": timedelta(seconds=timeout_seconds)},
        # A few quick tries, which spare an upload in many pieces from starting again.
        retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=5)},
    )


def _explained(error: Exception) -> tuple[str | None, str]:
    """The HTTP status and the cause. The library gives them only as text."""
    text = str(error).partition("\n\nDebug source")[0]
    if status := re.search(r"status code: ((\d{3})[^:]*)", text):
        return status[2], ", ".join([status[1], *re.findall(r"<Code>(\w+)</Code>", text)])
    # As when the region is wrong.
    return "301" if "redirect" in text else None, text.rstrip(".")
