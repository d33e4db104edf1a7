"""A producer that outlasts a quiet spell."""

import time
from collections.abc import Callable, Collection, Sequence

from urnstream.base.errors import UrnstreamError
from urnstream_connectors.kafka.driver import Cluster

_QUIET_SECONDS = 1.0


class LastingProducer:
    """It begins a transaction with its first message. With no id, it uses no transactions.

    A broker forgets a transactional id that has been quiet for `transactional.id.expiration.ms`,
    which a client cannot always read. So after any pause the first messages are awaited, and if
    they fail the id is registered again. That aborts them, so they can be sent once more.
    """

    def __init__(
        self,
        cluster: Cluster,
        transactional_id: str | None,
        limits: Collection[int],
        is_owner: Callable[[], bool],
    ) -> None:
        self._cluster, self._id, self._limits = cluster, transactional_id, limits
        self._is_owner = is_owner
        self._client = cluster.producer(transactional_id, limits)
        self._used_at, self._open = time.monotonic(), False

    def send(self, topic: str, keys: Sequence[bytes], values: Sequence[bytes]) -> None:
        if self._id and not self._open:
            if time.monotonic() - self._used_at > _QUIET_SECONDS:
                self._wake(topic, keys[:1], values[:1])
                keys, values = keys[1:], values[1:]
            else:
                self._client.begin()
            self._open = True
        self._client.send(topic, keys, values)

    def flush(self) -> None:
        self._client.flush()

    def commit(self) -> None:
        self._client.flush()
        if self._open:
            self._client.commit()
            self._used_at, self._open = time.monotonic(), False

    def close(self) -> None:
        self._client.close()

    def _wake(self, topic: str, keys: Sequence[bytes], values: Sequence[bytes]) -> None:
        def begin() -> None:
            self._client.begin()
            self._client.send(topic, keys, values)
            self._client.flush()

        try:
            with self._cluster.writing():
                begin()
        except UrnstreamError:
            # Registering fences off any later run, so look for one both before and after.
            if not self._is_owner():
                raise
            forgotten, self._client = self._client, self._cluster.producer(self._id, self._limits)
            forgotten.close()
            if not self._is_owner():
                raise
            begin()
