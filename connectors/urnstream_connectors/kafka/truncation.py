"""Finding where a partition was cut back, even if it has since grown again.

A leader stamps its epoch on each message, and a log is cut back only under a new leader. So a
message among the offsets already read, with a later epoch than the last one read, was never read.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import NamedTuple

from urnstream_connectors.kafka.driver import Cluster, Consumer


class LastRead(NamedTuple):
    offset: int
    epoch: int | None
    """None or -1 from a broker that has no leader epochs."""


def rewritten(
    cluster: Cluster, topic: str, read: Mapping[int, tuple[LastRead, int]]
) -> dict[int, int]:
    """The first rewritten offset of each partition that has one.

    `read` has each partition's last message and next offset.
    """
    if not read:
        return {}
    with closing(cluster.consumer(topic, wait_ms=5)) as consumer:
        messages = partial(_messages, cluster, consumer)
        spans = {
            p: range(held.start, min(held.stop, read[p][1]))
            for p, held in consumer.limits(list(read)).items()
        }
        tails = {p: range(max(s.start, read[p][0].offset), s.stop) for p, s in spans.items()}
        intact = {p for p, last in dict(messages(tails)).items() if last == read[p][0]}

        def epoch_from(partition: int, offset: int) -> int | None:
            """That of the first message at or after the offset, if there is one."""
            found = messages({partition: range(offset, spans[partition].stop)})
            return next((message.epoch or 0 for _, message in found), None)

        def is_past(partition: int, offset: int) -> bool:
            epoch = epoch_from(partition, offset)
            return epoch is None or epoch > (read[partition][0].epoch or 0)

        cuts = {}
        # The last message may also be gone through compaction, and then no later epoch is found.
        for p in spans.keys() - intact:
            cut = spans[p].start + bisect_left(spans[p], True, key=partial(is_past, p))
            if epoch_from(p, cut) is not None:
                cuts[p] = cut
        return cuts


def _messages(
    cluster: Cluster, consumer: Consumer, spans: Mapping[int, range]
) -> Iterator[tuple[int, LastRead]]:
    for messages in cluster.scan(consumer, spans):
        column = partial(consumer.column, messages)
        found = map(LastRead, column("offset"), column("leader_epoch"))
        yield from zip(column("partition"), found, strict=True)
