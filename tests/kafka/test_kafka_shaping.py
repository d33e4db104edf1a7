from kafka_support import Topic
from support import ROOT, read_json_lines
from urnstream import replay


def test_a_topic_is_shaped_as_a_file_is(address, client):
    log, config = ROOT / "examples/exchange.jsonl", ROOT / "config/exchange.toml"
    topic, messages = Topic(address, partitions=1), log.read_text().splitlines()
    job = {"state": "state", "output": "topic.jsonl", "kafka": {"client": client}}
    topic.send(messages[:2])
    assert replay(topic.url, config=config, **job).filtered == 1
    topic.send(messages[2:])
    assert replay(topic.url, **job).filtered == 2
    replay(log, config=config, output="file.jsonl")
    rows, expected = (read_json_lines(name) for name in ("topic.jsonl", "file.jsonl"))
    assert (len(rows), rows) == (5, expected)
