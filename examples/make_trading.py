"""Make trading.csv, a made-up feed of prices, fills and results: python examples/make_trading.py"""

import csv
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

CHANCES = {"serve/fast-court": 0.68, "serve/slow-court": 0.58}
POINTS = 60

rng, clock = np.random.default_rng(7), datetime(2026, 6, 1, 12)
with Path(__file__).with_name("trading.csv").open("w", newline="") as file:
    rows = csv.writer(file, lineterminator="\n")
    sides = [f"{side}_{label}" for side in ("back", "lay", "bought") for label in ("won", "lost")]
    rows.writerow(["time", "market", "point", "result", *sides])
    for point in range(1, POINTS + 1):
        for market, chance in CHANCES.items():
            records = []
            for mid in (chance + rng.normal(0, 0.03, 2)).round(2):
                book = [
                    f"{price:.2f}" for price in (mid + 0.02, 1.02 - mid, mid - 0.02, 0.98 - mid)
                ]
                records.append(["", *book, "", ""])
            if rng.random() < 0.4:
                bought = rng.choice([-20, 10, 30])
                records.append(["", f"{mid - 0.01 * np.sign(bought):.2f}", "", "", "", bought, ""])
            records.append(["won" if rng.random() < chance else "lost", *[""] * 6])
            for record in records:
                clock += timedelta(seconds=5)
                rows.writerow([clock.isoformat(), market, point, *record])
