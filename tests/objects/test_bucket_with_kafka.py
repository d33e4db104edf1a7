"""Topic to topic, with the state in a bucket: a job with no disk at all."""

from itertools import count

import pyarrow as pa
import pytest

from broker import NoBroker, any_broker
from kafka_support import Topic, by_key
from support import LABELS, assert_same_rows, skip_unless_required, stream
from urnstream import DirichletState, UrnstreamError, replay

JOB = {"key": "key", "outcome": "outcome", "outcomes": LABELS}


@pytest.fixture(scope="module")
def address(store):
    try:
        with any_broker() as (found, _):
            yield found
    except NoBroker as reason:
        skip_unless_required("REQUIRE_KAFKA", reason)


@pytest.mark.parametrize("sort", [{}, {"time": "time", "sort": True}], ids=["as read", "sorted"])
def test_a_checkpoint_whose_transaction_never_committed(address, prefix, proxy, sort):
    source, output, events = Topic(address, 1), Topic(address), stream(200)
    job = JOB | sort | {"output": output.url, "state": prefix}
    source.send(events[:100])
    replay(source.url, **job)
    source.send(events[100:])
    with_rows = count(1 if sort else 0)  # only a sort has no checkpoint before its rows

    def last_answer_refused(request):
        answer = request.forward()
        return (400, {}, b"") if request.writes("checkpoint-") and next(with_rows) else answer

    proxy.fault, sound = last_answer_refused, proxy.fault
    with pytest.raises(UrnstreamError, match="400 Bad Request"):
        replay(source.url, **job)
    proxy.fault = sound
    replay(source.url, **job)
    expected = DirichletState(LABELS).update_many(events).select(["key", "seq", "p_H"])
    rows = pa.Table.from_pylist(by_key(output.rows())).select(expected.column_names)
    assert_same_rows(rows, pa.Table.from_pylist(by_key(expected.to_pylist())))
