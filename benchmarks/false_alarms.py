"""How often `--alarm change` goes off: python benchmarks/false_alarms.py DATA_FOLDER"""

import sys
from pathlib import Path

import polars as pl

import streams
from urnstream import DirichletState


def main(folder):
    for name, events in {
        "independent draws": streams.independent(1000, 10_000),
        "flights by origin and carrier": streams.keyed(streams.departures(), "origin", "carrier"),
        "weather": streams.weather(folder),
    }.items():
        state = DirichletState(sorted(events["outcome"].unique()), intervals=False)
        rows = pl.from_arrow(state.update_many(events, alarm="change").select(["key", "alarm"]))
        raised = rows.select(pl.col("alarm") & ~pl.col("alarm").shift(fill_value=False).over("key"))
        rate, standing = 1000 * raised["alarm"].mean(), rows["alarm"].mean()
        print(f"{name}: {rate:.4f} in 1,000 events, and standing for {standing:.2%} of them")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
