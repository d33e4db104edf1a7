"""What users would otherwise run. Each is also a command, so that whole processes can be timed.

python benchmarks/peers.py baseline|bytewax|polars INPUT OUTPUT
python benchmarks/peers.py floor INPUT BYTES
"""

import sys
from collections import defaultdict
from pathlib import Path

LABELS = ["o0", "o1", "o2"]


def frame_io(path):
    import polars as pl

    kind = {"jsonl": "ndjson"}.get(suffix := path.rpartition(".")[2], suffix)
    return getattr(pl, f"read_{kind}"), getattr(pl.DataFrame, f"write_{kind}")


def baseline(source, target):
    import stock

    read, write = frame_io(source)
    events = read(source)
    write(stock.replay(events, sorted(events["outcome"].unique())), target)


def polars(source, target):
    """Probabilities only. It reads just the two columns, and finds the labels as we do."""
    import polars as pl

    kind = {"jsonl": "ndjson"}.get(suffix := source.rpartition(".")[2], suffix)
    events = getattr(pl, f"scan_{kind}")(source).select("key", "outcome").collect()
    labels = {f"p_{label}": label for label in sorted(events["outcome"].unique())}
    alphas = {p: 1.0 + pl.col("outcome").eq(o).cum_sum().over("key") for p, o in labels.items()}
    shares = pl.col(*labels) / pl.sum_horizontal(*labels)
    events.lazy().with_columns(**alphas).with_columns(shares).sink_parquet(target)


def floor(source, size):
    frame_io(source)[0](source)
    block = memoryview(bytes(4 << 20))
    with open("out", "wb") as file:
        file.writelines(block[: int(size) - done] for done in range(0, int(size), len(block)))


def bytewax(source, target):
    """Probabilities only, with one worker, which is its quickest on this job."""
    import bytewax.operators as op
    import msgspec
    from bytewax.connectors.files import FileSink, FileSource
    from bytewax.dataflow import Dataflow
    from bytewax.testing import run_main

    def update(alpha, event):
        alpha = alpha or dict.fromkeys(LABELS, 1.0)
        alpha[event["outcome"]] += 1
        total = sum(alpha.values())
        event.update((f"p_{label}", value / total) for label, value in alpha.items())
        return alpha, msgspec.json.encode(event).decode()

    def keyed(lines):
        return [(event["key"], event) for event in map(msgspec.json.decode, lines)]

    flow = Dataflow("probabilities")
    events = op.flat_map_batch("parse", op.input("in", flow, FileSource(source, 20_000)), keyed)
    op.output("out", op.stateful_map("count", events, update), FileSink(Path(target)))
    run_main(flow)


def river(events):
    from river.proba import Multinomial

    keys = defaultdict(lambda: Multinomial(LABELS))
    for key, outcome in events:
        seen = keys[key]
        seen.update(outcome)
        p = seen("o0"), seen("o1"), seen("o2")
    return p


if __name__ == "__main__":
    {f.__name__: f for f in (baseline, bytewax, polars, floor)}[sys.argv[1]](*sys.argv[2:])
