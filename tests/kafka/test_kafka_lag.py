from contextlib import closing

from kafka_support import Topic
from support import stream, wait_until
from urnstream.contract import SourceRequest
from urnstream_connectors.kafka.source import create


def test_lag_is_what_the_topic_holds_unread(address, client):
    topic = Topic(address)
    topic.send(stream(50))
    request = SourceRequest([topic.url], ["key"], follow=True, options={"client": client})
    with closing(create(request)) as source:
        source.open(None)
        wait_until(lambda: source.lag() == (50, "messages"), 30)
        wait_until(lambda: len(source.read(1).records), 30)
        wait_until(lambda: source.lag() == (49, "messages"), 30)
