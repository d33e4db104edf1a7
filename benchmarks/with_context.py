"""Forecasts with context beside Vowpal Wabbit's, as Markdown tables.

    python benchmarks/with_context.py quality DATA_FOLDER
    python benchmarks/with_context.py speed [COPIES]

Both learners see the key, the columns and the key's previous outcome, and predict each event before
they learn it. For quality, Vowpal Wabbit gets its best of eight settings in hindsight. For speed it
gets the quickest, with no crosses, and both write their probabilities for the flights, ten times
over unless COPIES says otherwise.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import streams
import urnstream
from processes import COMMAND, process, remove_outputs
from timing import best

RATES = [
    ["-l", rate, *crosses] for rate in ("0.15", "0.5", "1.5") for crosses in ([], ["-q", "a:"])
]
SETTINGS = [*RATES, *(["--sgd", "--power_t", "0", "-l", rate] for rate in ("0.03", "0.1"))]
FLIGHTS = ["origin", "carrier"], ["dest", "hour"]
Case = tuple[str, pl.DataFrame, list[str], list[str]]


def cases(folder: Path) -> Iterator[Case]:
    yield "flights", streams.departures(), *FLIGHTS
    yield "Premier League", streams.league_matches(folder), ["HomeTeam"], ["AwayTeam"]
    matches = streams.international_matches(folder)
    yield "internationals", matches, ["home_team"], ["away_team", "neutral"]
    yield "weather", streams.weather_days(folder), ["location"], ["month"]


def write_examples(events: pl.DataFrame, key: list[str], context: list[str]) -> pl.Series:
    """Write Vowpal Wabbit's input, with a namespace for each column, and return its labels."""
    events = events.with_columns(label=pl.col("outcome").rank("dense"))
    events = events.with_columns(previous=pl.col("label").shift().over(key).fill_null(0))
    features = (
        pl.format(f"|{space} v{{}}", pl.col(name).cast(pl.String).str.replace_all(r"[ :|]", "_"))
        for space, name in zip("abcdefgh", [*key, *context, "previous"], strict=False)
    )
    lines = events.select(pl.concat_str("label", *features, separator=" "))
    lines.write_csv("in.vw", include_header=False, quote_style="never")
    return events["label"]


def wabbit(labels: pl.Series, *options: str):
    learner = ["--oaa", labels.max(), "--probabilities", "--loss_function", "logistic", *options]
    files = ["-d", "in.vw", "-p", "out.txt", "--quiet"]
    return process(sys.executable, "-m", "vowpalwabbit", *learner, *files)


def wabbit_loss(labels: pl.Series, options: list[str]) -> float:
    wabbit(labels, *options)()
    cells = pl.read_csv("out.txt", separator=" ", has_header=False)
    p = cells.select(pl.all().str.split(":").list.last().cast(pl.Float64)).to_numpy()
    return -np.log(p[np.arange(len(p)), labels.to_numpy() - 1]).mean()


def loss(events: pl.DataFrame, key: list[str], **settings) -> float:
    result = urnstream.evaluate(events, key=key, outcome="outcome", intervals=False, **settings)
    return result.scores["log_loss"]["model"]["value"]


def quality(folder: Path) -> None:
    print("| stream: key; context | adaptive | Vowpal Wabbit | with context | and unique ids |")
    print("| --- " * 5 + "|")
    for name, events, key, context in cases(folder):
        events, labels = events.with_row_index("id"), write_examples(events, key, context)
        losses = [
            loss(events, key, adaptive=True),
            min(wabbit_loss(labels, options) for options in SETTINGS),
            loss(events, key, context=context, previous=1),
            loss(events, key, context=[*context, "id"], previous=1),
        ]
        cells = [f"{name}: {', '.join(key)}; {', '.join(context)}", *(f"{x:.4f}" for x in losses)]
        print(f"| {' | '.join(cells)} |", flush=True)


def speed(copies: int) -> None:
    key, context = FLIGHTS
    events = pl.concat([streams.departures().select(*key, *context, "outcome")] * copies)
    events.write_csv("in.csv")
    job = ["--key", ",".join(key), "--outcome", "outcome", "--context", ",".join(context)]
    replay = [COMMAND, "replay", "in.csv", *job, "--previous", 1, "--emit", "before"]
    contenders = {
        "Vowpal Wabbit": wabbit(write_examples(events, key, context)),
        "`replay` to CSV, probabilities only": process(*replay, "--no-intervals", "-o", "out.csv"),
        "`replay` to Parquet, with intervals": process(*replay, "-o", "out.parquet"),
    }
    remove_outputs()
    contenders["`replay` to Parquet, with intervals"]()  # compiles the kernels
    began, cpu = os.times(), dict.fromkeys(contenders, 0.0)

    def counted(name: str):
        def run() -> None:
            nonlocal began
            contenders[name]()
            cpu[name] += sum((now := os.times())[2:4]) - sum(began[2:4])
            began = now

        return run

    seconds = best(*map(counted, contenders), rounds=2, prepare=remove_outputs)
    print(f"| {len(events):,} flights, whole process | events/s | ratio | ratio of CPU time |")
    print("| --- " * 4 + "|")
    for name, own in zip(contenders, seconds, strict=True):
        ratios = f"{seconds[0] / own:.1f} | {cpu['Vowpal Wabbit'] / cpu[name]:.1f}"
        print(f"| {name} | {len(events) / own:,.0f} | {ratios} |")


if __name__ == "__main__":
    table, *arguments = sys.argv[1:]
    data = Path(arguments[0]).resolve() if table == "quality" else None
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        quality(data) if data else speed(int(arguments[0]) if arguments else 10)
