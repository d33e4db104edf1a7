"""A schema registry, through Confluent's REST API."""

import os
import time
from functools import cache
from importlib.util import find_spec
from typing import Any
from urllib.parse import quote

from urnstream.base.errors import UrnstreamError, printable
from urnstream_connectors.formats.framing import Schema

USERNAME, PASSWORD = "KAFKA_REGISTRY_USERNAME", "KAFKA_REGISTRY_PASSWORD"
TOKEN = "KAFKA_REGISTRY_TOKEN"

_LIBRARIES = ("httpx", "fastavro", "pyruhvro", "grpc_tools")
_ANSWER_SECONDS = 5.0
_RETRY_SECONDS = 1.0
_BUSY = (408, 429)
_NO_SUCH_SCHEMA = 40403


class RegistryAway(UrnstreamError):
    """It gave no answer, or one that says to try again."""


class Registry:
    def __init__(self, url: str) -> None:
        if not all(map(find_spec, _LIBRARIES)):
            raise UrnstreamError(
                "kafka.registry needs an extra. In a clone: pip install '.[registry]'"
            )
        import httpx

        self._url, self._failures = url, httpx.TransportError
        login = os.environ.get(USERNAME, ""), os.environ.get(PASSWORD, "")
        token = os.environ.get(TOKEN, "").strip()
        self._client = httpx.Client(
            base_url=url,
            auth=login if any(login) else None,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=_ANSWER_SECONDS,
        )
        self._away: tuple[float, str] | None = None
        self._version = cache(lambda path: self._ask("GET", path))

    def schema(self, number: int) -> Schema | None:
        """None if the registry has no schema with this id."""
        found = self._ask("GET", f"schemas/ids/{number}", absent=_NO_SUCH_SCHEMA)
        if found is None:
            return None
        references: dict[str, str] = {}
        self._gather(found, references, set())
        return Schema(found.get("schemaType") or "AVRO", found["schema"], references)

    def register(self, subject: str, schema: str, seconds: float) -> int:
        """The id of an Avro schema. It waits up to `seconds` for a registry that is away."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                path = f"subjects/{quote(subject, safe='')}/versions"
                return int(self._ask("POST", path, body={"schema": schema})["id"])
            except RegistryAway as error:
                if time.monotonic() > deadline:
                    raise UrnstreamError(f"{error} Run again when it is back.") from None
                time.sleep(_RETRY_SECONDS)

    def close(self) -> None:
        self._client.close()

    def _gather(self, found: dict[str, Any], texts: dict[str, str], met: set[str]) -> None:
        """Add the schemas that this one refers to, each after those that it needs itself."""
        for reference in found.get("references") or ():
            if reference["name"] not in met:
                met.add(reference["name"])
                subject = quote(reference["subject"], safe="")
                needed = self._version(f"subjects/{subject}/versions/{reference['version']}")
                self._gather(needed, texts, met)
                texts[reference["name"]] = needed["schema"]

    def _ask(self, method: str, path: str, body: Any = None, absent: int | None = None) -> Any:
        """Only the error code `absent` gives None, since a wrong address also answers 404."""
        if self._away and time.monotonic() < self._away[0]:
            raise RegistryAway(self._away[1])
        try:
            response = self._client.request(method, path, json=body)
        except self._failures as error:
            raise self._is_away(str(error) or type(error).__name__) from None
        status = f"{response.status_code} {response.reason_phrase}"
        if response.is_server_error or response.status_code in _BUSY:
            raise self._is_away(status)
        try:
            answer = dict(response.json())
        except (ValueError, TypeError):
            answer = {}
        if response.is_success and ("id" if body else "schema") in answer:
            return answer
        if absent and answer.get("error_code") == absent:
            return None
        remedy = "Check kafka.registry."
        if response.status_code in (401, 403):
            remedy = f"Set {USERNAME} and {PASSWORD}, or {TOKEN}."
        elif response.status_code == 409:
            remedy = "The topic's rows had other columns. Give a new topic."
        said = printable(str(answer.get("message") or ""))[:300]
        raise UrnstreamError(
            f"The schema registry at {self._url} answers {path} with {status}"
            f"{said and f' ({said})'}. {remedy}"
        )

    def _is_away(self, cause: str) -> RegistryAway:
        words = f"Cannot reach the schema registry at {self._url}: {cause.rstrip('.')}."
        self._away = time.monotonic() + _RETRY_SECONDS, words
        return RegistryAway(words)
