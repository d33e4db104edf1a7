"""The tables for `update_many`, `update` and `predict`."""

from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

import peers
import stock
from peers import LABELS
from timing import VERSUS, best, same, versus
from urnstream import DirichletState

FLIGHTS = Path(__file__).resolve().parent.parent / "examples/flights.csv.gz"


def against(name, theirs, events, target, rounds=2, labels=LABELS, **settings):
    """The floor is one copy of the output's columns, which hold the input's."""

    def ours():
        return DirichletState(labels, **settings).update_many(events)

    columns = [column.chunks for column in ours().columns]

    def floor():
        return [pa.concat_arrays(chunks) for chunks in columns]

    return versus(len(events), name, target, *best(theirs, ours, floor, rounds=rounds))


def python():
    yield ["work", *VERSUS]
    events = stock.workload(200_000)
    textbook = DirichletState(LABELS, dispersion="model").update_many(events)
    same(textbook, stock.replay(events, LABELS))
    plain = DirichletState(LABELS, intervals=False).update_many(events)
    same(plain, stock.probabilities(events, LABELS).select(pl.all().name.prefix("p_")))
    for size, rounds in ((1000, 20), (100_000, 5), (2_000_000, 2)):
        events, large = stock.workload(size, seed=size), size > 1e6
        theirs = partial(stock.replay, events, LABELS)
        yield [f"`update_many`, {size:,}", *against("baseline", theirs, events, 40 * large, rounds)]
        theirs = partial(stock.probabilities, events, LABELS)
        cells = against("Polars", theirs, events, 4 * large, rounds + 3, intervals=False)
        yield ["the same, `intervals=False`", *cells]
    batches = [events[start : start + 1000].to_arrow() for start in range(0, len(events), 1000)]
    in_batches = partial(_each, DirichletState(LABELS).update_many, [*zip(batches)])
    seconds = best(partial(stock.replay, events, LABELS), in_batches, rounds=2)
    yield ["the same in batches of 1,000, with intervals", *versus(size, "baseline", 25, *seconds)]
    flights = pl.read_csv(FLIGHTS).select(key="dest", outcome="status")
    labels = sorted(flights["outcome"].unique())
    cells = against("baseline", partial(stock.replay, flights, labels), flights, 0, 5, labels)
    yield ["`update_many`, the example flights", *cells]

    def one_by_one(make_update):
        update = make_update()
        for key, outcome in pairs:
            forecast = update(key, outcome)
        return forecast

    pairs = stock.workload(500_000).rows()
    floor = partial(one_by_one, lambda: lambda key, outcome: np.empty(3))
    for intervals, target in ((False, 1), (True, 0.4)):
        ours = partial(one_by_one, lambda i=intervals: DirichletState(LABELS, intervals=i).update)
        np.testing.assert_allclose(ours().p, peers.river(pairs))
        seconds = best(partial(peers.river, pairs), ours, floor, rounds=5)
        yield [f"`update`, `intervals={intervals}`", *versus(len(pairs), "River", target, *seconds)]


def cliffs():
    yield ["`update_many` with", *VERSUS]
    standard, cold = stock.workload(500_000), np.random.default_rng(0).integers(0, 10**6, 2 * 10**6)
    cold = stock.workload(len(cold)).with_columns(key="market-" + pl.Series(cold).cast(pl.String))
    for name, events, settings in [
        *(
            (f"K = {k}", stock.workload(3_000_000 // max(k, 6), outcomes=k), {})
            for k in (2, 20, 200)
        ),
        *((f"horizon {m}", standard, {"horizon": m}) for m in (1, 10)),
        ("horizon 10,000", standard[:30_000], {"horizon": 10_000}),
        ("level 0.999", standard, {"level": 0.999}),
        ("prior 0.01", standard, {"prior": 0.01}),
        ("a half-life", standard, {"half_life": 100}),
        ("a window", standard, {"window": 100}),
        ("one hot key", stock.workload(500_000, keys=1), {}),
        ("a million cold keys", cold, {}),
    ]:
        labels = sorted(events["outcome"].unique())
        shared = {name: settings[name] for name in settings.keys() & {"horizon", "level"}}
        theirs = partial(stock.replay, events, labels, **shared)
        yield [name, *against("baseline", theirs, events, 10, labels=labels, **settings)]


def features():
    yield ["with", "`update_many`, events/s", "`update`, µs", "`predict`, µs"]
    events = stock.realistic(500_000)
    events = events.filter(pl.col("time").dt.day() > 12)  # `update` must see which is the day
    in_time = {"time": "time"}
    for name, settings, options in [
        ("the defaults", {}, {}),
        ("a key of two columns", {}, {"key": ["key", "venue"]}),
        ("weights", {}, {"weight": "weight"}),
        ("a half-life in time", {"half_life": "1h"}, in_time),
        ("the same, from ISO text", {"half_life": "1h"}, {"time": "iso"}),
        ("the same, from day-first text", {"half_life": "1h"}, {"time": "day_first"}),
        ("a window in time", {"window": "1h"}, in_time),
        ("`expire`", {"expire": "30d"}, in_time),
        ("`adaptive`", {"adaptive": True}, {}),
        ("`markets`", {"markets": {}}, {}),
        ("`open`", {"open": True}, {}),
    ]:
        state = DirichletState(LABELS, **settings)
        state.update_many(events[:20_000], **options)
        rows = events[:20_000].to_dicts()
        keys = [(r["key"], r["venue"]) if "key" in options else r["key"] for r in rows]
        given = [
            (key, r["outcome"], r.get(options.get("weight"), 1.0), r.get(options.get("time")))
            for key, r in zip(keys, rows, strict=True)
        ]

        def many(settings=settings, options=options):
            DirichletState(LABELS, **settings).update_many(events, **options)

        seconds = best(
            many, partial(_each, state.update, given), partial(_each, state.predict, [*zip(keys)])
        )
        singly = [f"{1e6 * s / len(rows):.1f}" for s in seconds[1:]]
        yield [name, f"{len(events) / seconds[0]:,.0f}", *singly]


def _each(call, arguments):
    for given in arguments:
        call(*given)
