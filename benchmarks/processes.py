"""The tables for whole processes: files, commands and scale."""

import os
import subprocess
import sys
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

import peers
import stock
import streams
from in_python import FLIGHTS
from peers import LABELS
from timing import VERSUS, best, ratio, same, versus

COMMAND = str(Path(sys.executable).with_name("urnstream"))
JOB = ["--key", "key", "--outcome", "outcome"]


def process(*command, **environment):
    run = partial(subprocess.run, check=True, capture_output=True, env=os.environ | environment)
    return partial(run, list(map(str, command)))


def peer(*arguments):
    return process(sys.executable, peers.__file__, *arguments)


def floor(source, output=""):
    """A process that reads the input with Polars, and writes as many bytes as the output has."""
    return peer("floor", source, os.path.getsize(output) if output else 0)


def remove_outputs():
    for path in Path().glob("out*"):
        path.unlink()


def wide():
    yield ["the flights, to Parquet", "Polars, s", "ours, s", "ratio", "with intervals, s", "ratio"]
    everything = streams.departures().drop("time").rename({"tailnum": "key"})
    flights = everything.drop_nulls("key")
    for work, events, form, targets in [
        ("CSV, 12 million", pl.concat([flights] * 36), "csv", (1.5, 1)),
        ("JSON Lines, 6 million", pl.concat([flights] * 18), "jsonl", (1.5, 1)),
        ("Parquet, 12 million", pl.concat([flights] * 36), "parquet", (1.5, 1)),
        ("CSV, 3 million, 0.7% of them with no key", pl.concat([everything] * 9), "csv", (0, 0)),
        ("CSV, 334,264", flights, "csv", (0.7, 0)),
    ]:
        peers.frame_io(f".{form}")[1](events, source := f"in.{form}")
        full = [COMMAND, "replay", source, *JOB, "-o", "out.parquet"]
        runs = (
            peer("polars", source, "out.parquet"),
            process(*full, "--no-intervals"),
            process(*full),
        )
        of_one_key = []
        for run in runs[:2]:
            remove_outputs()
            run()
            of_one_key.append(pl.scan_parquet("out.parquet").filter(key=events["key"][0]).collect())
        same(of_one_key[1], of_one_key[0])
        theirs, *ours = best(*runs, rounds=4, prepare=remove_outputs)
        cells = ((f"{s:.2f}", ratio(theirs / s, t)) for s, t in zip(ours, targets, strict=True))
        yield [work, f"{theirs:.2f}", *chain(*cells)]
        os.remove(source)


def files():
    yield ["`replay`, whole process", *VERSUS]
    flights = pl.read_csv(FLIGHTS).rename({"dest": "key", "status": "outcome"})
    standard, realistic = stock.workload(5_000_000), stock.realistic(1_000_000)
    for work, events, form, name, target in [
        ("Parquet, 5 million", standard, "parquet", "baseline", 10),
        ("JSON Lines, 3 million", standard[:3_000_000], "jsonl", "Bytewax", 8),
        ("CSV, 3 million", standard[:3_000_000], "csv", "baseline", 6),
        ("JSON Lines, 1 million of 8 fields", realistic, "jsonl", "Bytewax", 0),
        ("CSV, 1 million of 8 fields", realistic, "csv", "baseline", 0),
        ("CSV, the example flights", flights, "csv", "baseline", 0),
    ]:
        source, output, (read, write) = f"in.{form}", f"out.{form}", peers.frame_io(f".{form}")
        write(events, source)
        ours = process(COMMAND, "replay", source, *JOB, "-o", output)
        theirs, of_one_key = peer(name.lower(), source, output), []
        for run in (theirs, ours):
            remove_outputs()
            run()
            of_one_key.append(read(output).filter(key=events["key"][0]))
        same(of_one_key[1], of_one_key[0].select(pl.selectors.starts_with("p_")))
        seconds = best(theirs, ours, floor(source, output), rounds=2, prepare=remove_outputs)
        yield [work, *versus(len(events), name, target, *seconds)]


def commands():
    yield ["whole process", "seconds", "target", "× floor"]
    events = stock.workload(2_000_000)
    events[:1000].write_csv("small.csv")
    prices = np.random.default_rng(0).dirichlet([20, 20, 20], len(events)).T
    events = events.with_columns(**{o: 0.95 / p for o, p in zip(LABELS, prices, strict=True)})
    events.write_parquet("log.parquet")
    eleventh = pl.int_range(len(events)) % 11 == 10
    events.with_columns(outcome=pl.when(eleventh).then("outcome")).write_parquet("prices.parquet")
    small = ["replay", "small.csv", *JOB, "-o", "out.jsonl"]
    log, odds = ["log.parquet", *JOB], ["--odds", "o0,o1,o2"]
    replay = ["replay", *log, "-o", "out.parquet"]
    process(COMMAND, "replay", "small.csv", *JOB, "--state", "one")()
    process(COMMAND, "replay", *log, "--state", "other", "-o", "parts.parquet")()
    other = max(Path("other").glob("checkpoint-*"))
    first = best(process(COMMAND, *small, NUMBA_CACHE_DIR="cache"), rounds=1)[0]
    yield ["the first run ever, 1,000 rows", _marked(first, 20), 20, ""]
    yield ["`--help`", _marked(best(process(COMMAND, "--help"))[0], 0.3), 0.3, ""]
    plain = 0.0
    for name, arguments, target in [
        ("1,000 rows", small, 1.5),
        ("`replay`, 2 million, Parquet", replay, ""),
        ("with `--quotes`", [*replay, "--quotes"], "+50%"),
        ("with `--odds`", [*replay, *odds], "+50%"),
        (
            "ten prices to a result",
            ["replay", "prices.parquet", *replay[2:], *odds, "--pending"],
            "× 2",
        ),
        ("with `--adaptive`", [*replay, "--adaptive"], "× 3"),
        ("`evaluate`", ["evaluate", *log], ""),
        ("`backtest`", ["backtest", *log, *odds], ""),
        ("`fit`", ["fit", *log], ""),
        ("`merge`, 10,000 keys", ["merge", other, "one", "-o", "out.parquet"], ""),
    ]:
        remove_outputs()
        (ours := process(COMMAND, *arguments))()
        least = floor(arguments[1], *Path().glob("out*"))
        seconds, least = best(ours, least, prepare=remove_outputs)
        plain = seconds if arguments is replay else plain
        limit = {"+50%": 1.5 * plain, "× 2": 2 * plain, "× 3": 3 * plain}.get(
            target, target or seconds
        )
        yield [name, _marked(seconds, limit), target, f"{seconds / least:.1f}"]


def _marked(seconds, limit):
    return f"{seconds:.2f}" + (" **(short)**" if seconds > limit else "")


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
