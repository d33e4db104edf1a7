"""Time every interface beside its peer, and rewrite the tables in docs/speed.md.

    python benchmarks/run.py [SECTION...]

Contenders take turns, and each gets its best of a few. Their numbers are checked against ours.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import peers
import stock
from peers import LABELS
from urnstream import DirichletState

ROOT = Path(__file__).resolve().parent.parent
COMMAND = str(Path(sys.executable).with_name("urnstream"))
JOB = ["--key", "key", "--outcome", "outcome"]


def best(*contenders, rounds=3):
    def seconds(work):
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return np.min([[seconds(work) for work in contenders] for _ in range(rounds)], axis=0)


def process(*command, **environment):
    run = partial(subprocess.run, check=True, capture_output=True, env=os.environ | environment)
    return partial(run, list(map(str, command)))


def peer(*arguments):
    return process(sys.executable, ROOT / "benchmarks/peers.py", *arguments)


def versus(work, events, name, theirs, ours, target, rounds=3):
    slow, fast = best(theirs, ours, rounds=rounds)
    ratio = f"{slow / fast:.1f}" + (" **(short)**" if target and slow / fast < target else "")
    return [work, f"{events / fast:,.0f}", name, f"{events / slow:,.0f}", ratio, target or ""]


def same(ours, theirs):
    for column in theirs.select(pl.selectors.numeric()):
        np.testing.assert_allclose(ours[column.name], column, rtol=1e-8, err_msg=column.name)


def many(events, labels=LABELS, **settings):
    return lambda: DirichletState(labels, **settings).update_many(events)


def python():
    yield ["work", "events/s", "peer", "its events/s", "ratio", "target"]
    events = stock.workload(200_000)
    same(many(events, dispersion="model")(), stock.replay(events, LABELS))
    same(
        many(events, intervals=False)(),
        stock.probabilities(events, LABELS).select(pl.all().name.prefix("p_")),
    )
    for size, rounds in ((1000, 20), (100_000, 5), (3_000_000, 2)):
        events, large = stock.workload(size, seed=size), size > 1e6
        theirs = partial(stock.replay, events, LABELS)
        yield versus(
            f"`update_many`, {size:,}", size, "baseline", theirs, many(events), 20 * large, rounds
        )
        theirs, ours = partial(stock.probabilities, events, LABELS), many(events, intervals=False)
        yield versus(
            "the same, `intervals=False`", size, "Polars", theirs, ours, 4 * large, rounds + 3
        )
    flights = pl.read_csv(ROOT / "examples/flights.csv.gz").select(key="dest", outcome="status")
    labels = sorted(flights["outcome"].unique())
    theirs, ours = partial(stock.replay, flights, labels), many(flights, labels)
    yield versus("`update_many`, the example flights", len(flights), "baseline", theirs, ours, 0, 5)

    def one_by_one(intervals):
        update = DirichletState(LABELS, intervals=intervals).update
        for key, outcome in pairs:
            forecast = update(key, outcome)
        return forecast.p

    pairs = stock.workload(500_000).rows()
    np.testing.assert_allclose(one_by_one(False), peers.river(pairs))
    for intervals, target in ((False, 1), (True, 0.4)):
        theirs, ours = partial(peers.river, pairs), partial(one_by_one, intervals)
        yield versus(
            f"`update`, `intervals={intervals}`", len(pairs), "River", theirs, ours, target
        )


def cliffs():
    yield ["`update_many` with", "events/s", "peer", "its events/s", "ratio", "target"]
    cases = [
        *(
            (f"K = {k}", {"outcomes": k, "events": 3_000_000 // max(k, 6)}, {})
            for k in (2, 20, 200)
        ),
        *((f"horizon {m:,}", {}, {"horizon": m}) for m in (1, 10)),
        ("horizon 10,000", {"events": 30_000}, {"horizon": 10_000}),
        ("level 0.999", {}, {"level": 0.999}),
        ("prior 0.01", {}, {"prior": 0.01}),
        ("a half-life", {}, {"half_life": 100}),
        ("a window", {}, {"window": 100}),
        ("one hot key", {"keys": 1}, {}),
        ("a million cold keys", {"keys": 0, "events": 2_000_000}, {}),
        ("`adaptive`", {}, {"adaptive": True}),
    ]
    for name, load, settings in cases:
        events = stock.workload(
            **{"events": 500_000} | load | {"keys": load.get("keys", 10_000) or 1}
        )
        if load.get("keys") == 0:
            cold = pl.Series(np.random.default_rng(0).integers(0, 10**6, len(events)))
            events = events.with_columns(key="market-" + cold.cast(pl.String))
        labels = [f"o{i}" for i in range(load.get("outcomes", 3))]
        shared = {name: settings[name] for name in settings.keys() & {"horizon", "level"}}
        theirs, ours = (
            partial(stock.replay, events, labels, **shared),
            many(events, labels, **settings),
        )
        yield versus(
            name, len(events), "baseline", theirs, ours, 0 if "adaptive" in settings else 10, 2
        )


def files():
    yield [
        "`replay`, whole process",
        "events/s",
        "peer",
        "its events/s",
        "ratio",
        "target",
        "× floor",
    ]
    cases = [("parquet", 5, "baseline", 10), ("jsonl", 3, "bytewax", 8), ("csv", 3, "baseline", 6)]
    for form, millions, name, target in cases:
        size, source, ours, theirs = millions * 10**6, f"in.{form}", f"a.{form}", f"b.{form}"
        read, write = peers.frame_io(source)
        write(stock.workload(size), source)
        run = process(COMMAND, "replay", source, *JOB, "-o", ours)
        row = versus(
            f"{form}, {millions} million", size, name, peer(name, source, theirs), run, target, 2
        )
        first = pl.col("key") == "market-7"
        same(
            read(ours).filter(first),
            read(theirs).filter(first).select(pl.selectors.starts_with("p_")),
        )
        floor = float(peer("floor", source, ours)().stdout)
        yield [*row, f"{size / float(row[1].replace(',', '')) / floor:.1f}"]
        for path in (ours, theirs):
            os.unlink(path)


def commands():
    yield ["whole process", "seconds", "target"]
    events = stock.workload(2_000_000)
    events[:1000].write_csv("small.csv")
    prices = np.random.default_rng(0).dirichlet([20, 20, 20], len(events)).T
    events.with_columns(**{o: 0.95 / p for o, p in zip(LABELS, prices, strict=True)}).write_parquet(
        "log.parquet"
    )
    small = [COMMAND, "replay", "small.csv", *JOB, "-o", "small.jsonl"]
    log, odds = ["log.parquet", *JOB], ["--odds", "o0,o1,o2"]
    replay = [COMMAND, "replay", *log, "-o", "out.parquet"]
    process(*small, "--state", "one")()
    process(COMMAND, "replay", *log, "--state", "other", "-o", "parts.parquet")()
    first = best(process(*small, NUMBA_CACHE_DIR="cache"), rounds=1)[0]
    yield ["the first run ever, 1,000 rows", f"{first:.2f}", 20]
    for name, command, target in [
        ("1,000 rows", small, 1.5),
        ("`--help`", [COMMAND, "--help"], 0.3),
        ("`replay`, 2 million, Parquet", replay, ""),
        ("with `--quotes`", [*replay, "--quotes"], "+50%"),
        ("with `--odds`", [*replay, *odds], "+50%"),
        ("with `--adaptive`", [*replay, "--adaptive"], "× 3"),
        ("`evaluate`", [COMMAND, "evaluate", *log], ""),
        ("`backtest`", [COMMAND, "backtest", *log, *odds], ""),
        ("`fit`", [COMMAND, "fit", *log], ""),
        ("`merge`, 10,000 keys", [COMMAND, "merge", "one", "other", "-o", "both.parquet"], ""),
    ]:
        yield [name, f"{best(process(*command), rounds=3)[0]:.2f}", target]


def scale():
    yield ["scale", "measured", "target"]

    def measured(code):
        peak = "print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])"
        program = f"import re, time, numpy as np, pyarrow as pa, urnstream\n{code}\n{peak}"
        *seconds, kilobytes = map(float, process(sys.executable, "-c", program)().stdout.split())
        return "".join(f"{s:.1f} s, " for s in seconds) + f"{kilobytes / 1e6:.2f} GB at the peak"

    timed = "began = time.perf_counter(); {}; print(time.perf_counter() - began)".format
    fill = (
        "state = urnstream.DirichletState([0, 1, 2])\n"
        "for keys in np.split(np.arange(10**7), 100):\n"
        "    names = np.char.add('market-', keys.astype(str))\n"
        "    state.update_many(pa.table({'key': names, 'outcome': keys % 3}))\n"
    )
    yield [
        "count 10 million keys, then save",
        measured(fill + timed("state.save('keys.parquet')")),
        "10 s, 2.5 GB",
    ]
    yield [
        "load them",
        measured(timed("state = urnstream.DirichletState.load('keys.parquet')")),
        "10 s, 2.5 GB",
    ]
    part = stock.workload(1_000_000)
    for millions in (10, 100):
        pl.concat([part] * millions, rechunk=False).write_parquet("long.parquet")
        code = timed("urnstream.replay('long.parquet', key='key', outcome='outcome')")
        yield [f"replay {millions} million events, no output", measured(code), "no growth"]


def main():
    sections = {f.__name__: f for f in (python, cliffs, files, commands, scale)}
    page = ROOT / "docs/speed.md"
    for name in sys.argv[1:] or sections:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            lines = []
            for row in sections[name]():
                lines.append(f"| {' | '.join(map(str, row))} |")
                print(lines[-1], flush=True)
            os.chdir(ROOT)
        lines.insert(1, "| --- " * (lines[0].count("|") - 1) + "|")
        table = "".join(f"{line}\n" for line in lines)
        page.write_text(
            re.sub(rf"(<!-- {name} -->\n)(\|.*\n)*", rf"\g<1>{table}", page.read_text())
        )


if __name__ == "__main__":
    main()
