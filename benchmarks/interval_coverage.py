"""How often the 95% count intervals hold, textbook beside default, as a Markdown table.

    python benchmarks/interval_coverage.py DATA_FOLDER

Every forecast from a key's m-th event on is checked, for each outcome, against the key's next m
events. The score is Winkler's: the width, plus 40 times the distance by which the count missed.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import streams
from urnstream import DirichletState

LEVEL = 0.95
Case = tuple[str, pl.DataFrame, int, dict[str, Any]]


def forecasts(events: pl.DataFrame, **settings: Any) -> pl.DataFrame:
    state = DirichletState(events["outcome"].unique().sort(), level=LEVEL, **settings)
    weight = "weight" if "weight" in events.columns else None
    return pl.DataFrame(state.update_many(events, weight=weight))


def quality(rows: pl.DataFrame, horizon: int) -> str:
    """Coverage and mean interval score."""
    checked = []
    for label in rows["outcome"].unique():
        so_far = (pl.col("outcome") == label).cum_sum().cast(pl.Int64)
        count = (so_far.shift(-horizon) - so_far).over("key")
        lower, upper = pl.col(f"count_lower_{label}"), pl.col(f"count_upper_{label}")
        miss = (lower - count).clip(0) + (count - upper).clip(0)
        checked.append(rows.select("seq", miss=miss, width=upper - lower))
    cells = pl.concat(checked).drop_nulls().filter(pl.col("seq") >= horizon)
    misses, widths = cells["miss"].to_numpy(), cells["width"].to_numpy()
    return f"{np.mean(misses == 0):.3f} / {np.mean(widths + 2 / (1 - LEVEL) * misses):.1f}"


def weighted(events: pl.DataFrame, sigma: float) -> pl.DataFrame:
    weights = np.random.default_rng(1).lognormal(0, sigma, len(events))
    return events.with_columns(weight=weights)


def cases(folder: Path) -> Iterator[Case]:
    flights = streams.departures()
    carriers = streams.keyed(flights, "origin", "carrier")
    routes = streams.keyed(flights, "origin", "dest")
    independent = streams.independent()
    yield "flights by origin and carrier", carriers, 100, {}
    yield "flights by origin and destination", routes, 100, {}
    yield "weather", streams.weather(folder), 30, {}
    yield "Premier League", streams.premier_league(folder), 19, {}
    yield "internationals", streams.internationals(folder), 20, {}
    yield "independent draws", independent, 100, {}
    for name, columns in [
        ("by carrier", ["carrier"]),
        ("by destination", ["dest"]),
        ("as one", []),
    ]:
        for horizon in (10, 30, 300, 1000):
            yield f"flights {name}", streams.keyed(flights, *columns), horizon, {}
    for horizon in (10, 30):
        yield "flights by tail number", streams.keyed(flights, "tailnum"), horizon, {}
    simulated = {
        "regime switches": streams.regimes(length=500, strength=10),
        "bursts": streams.regimes(length=10, strength=2),
        "slow drift": streams.drift(step=0.01),
    }
    for name, events in {"flights by origin and destination": routes, **simulated}.items():
        if name in simulated:
            yield name, events, 100, {}
        yield f"{name}, half-life 100", events, 100, {"half_life": 100}
        yield f"{name}, weight 50", events.with_columns(weight=50.0), 100, {}
        yield f"{name}, log-normal weights", weighted(events, 1.0), 100, {}
    yield "fast drift, 3,000 events a key", streams.drift(step=0.04, events=3000), 100, {}
    yield "independent draws, 5,000 keys", streams.independent(5000, 1000), 100, {}
    yield "independent draws, log-normal weights", weighted(independent, 1.0), 100, {}


def main() -> None:
    parser = argparse.ArgumentParser(description="Coverage of the 95% count intervals.")
    parser.add_argument("folder", type=Path, help="the data folder that streams.py describes")
    folder = parser.parse_args().folder
    print("| stream | m | textbook coverage / score | default coverage / score | keys widened |")
    print("| --- | --- | --- | --- | --- |")
    for name, events, horizon, settings in cases(folder):
        textbook = forecasts(events, horizon=horizon, dispersion="model", **settings)
        default = forecasts(events, horizon=horizon, **settings)
        widened = default.filter(default["dispersion"] > textbook["dispersion"])["key"].n_unique()
        print(
            f"| {name} | {horizon} | {quality(textbook, horizon)} | {quality(default, horizon)} "
            f"| {widened} of {events['key'].n_unique()} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
