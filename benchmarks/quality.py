"""Log loss and interval quality on each stream, as Markdown tables.

    python benchmarks/quality.py DATA_FOLDER

With times, a key's events that share a timestamp do not see each other, so each is compared with
the flat prior under the same rule.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import polars as pl

import streams
import urnstream


def cases(folder: Path) -> Iterator[tuple[str, pl.DataFrame, int]]:
    flights = streams.departures()
    yield "flights by origin and carrier", streams.keyed(flights, "origin", "carrier"), 100
    yield "flights by origin and destination", streams.keyed(flights, "origin", "dest"), 100
    yield "weather", streams.weather(folder), 30
    yield "Premier League", streams.premier_league(folder), 19
    yield "internationals", streams.internationals(folder), 20
    yield "independent draws", streams.independent(), 100


def measure(log: Path, horizon: int, time: str | None) -> list[str]:
    given = {"key": "key", "outcome": "outcome", "time": time, "horizon": horizon}
    found = urnstream.fit(log, **given).settings
    default, adaptive = (urnstream.evaluate(log, **given, adaptive=on) for on in (False, True))
    results = default, urnstream.evaluate(**found), adaptive
    cells = [f"{result.scores['log_loss']['model']['value']:.4f}" for result in results]
    cells.append(f"{sum(found['prior']):,.1f}, {found.get('half_life', 'none')}")
    for result in (default, adaptive):
        held, score = (
            result.intervals[n]["model"]["value"] for n in ("coverage", "interval_score")
        )
        cells.append(f"{held:.3f} / {score:.1f}")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description="The quality of forecasts on each stream.")
    parser.add_argument("folder", type=Path, help="the data folder that streams.py describes")
    all_cases = list(cases(parser.parse_args().folder))
    headings = "flat prior | `fit` | adaptive | fitted strength, half-life | default | adaptive"
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch) / "events.parquet"
        for time in (None, "time"):
            print(f"\n| {'with' if time else 'without'} times | m | {headings} |")
            print("| --- " * 8 + "|")
            for name, events, horizon in all_cases:
                if time in (None, *events.columns):
                    events.write_parquet(log)
                    cells = " | ".join(measure(log, horizon, time))
                    print(f"| {name} | {horizon} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
