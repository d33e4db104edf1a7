"""Finding a log's best fixed settings, and writing them as a config."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from urnstream.base.arrays import Int64s
from urnstream.base.durable import replacing
from urnstream.base.errors import UrnstreamError
from urnstream.checkpoints.kinds import Kind
from urnstream.evaluation.forecasts import CellReader, Cells, is_table, read_forecasts, settings_of
from urnstream.evaluation.search import MAX_STRENGTH, Search
from urnstream.model.settings import Span
from urnstream.pipeline.destinations import require_writable
from urnstream.pipeline.loop import PathLike, Watch
from urnstream.pipeline.settings import Settings, in_panels, split
from urnstream.pipeline.summary import Summary

SAMPLE_EVENTS = 500_000
_SAMPLE_CELLS = 10_000_000
_KEYS_TO_HALVE = 100
_CARRIED = ("inputs", *in_panels("Input"), "horizon", "level", "dispersion", "intervals")


@dataclass(frozen=True)
class Fit:
    settings: dict[str, Any]
    """Arguments for `replay` or `evaluate`: the input, its columns, and what was found."""
    log_loss: float
    flat_log_loss: float
    capped: bool
    """Whether the keys are so alike that the prior would have been stronger if allowed."""
    events: int
    """How many were used. It is fewer than were read if the log was sampled."""
    keys: int
    summary: Summary

    def to_toml(self) -> str:
        # JSON's strings and lists are TOML's too, but for one character that TOML must escape.
        lines = [
            f"{name.replace('_', '-')} = {json.dumps(value, ensure_ascii=False)}\n"
            for name, value in self.settings.items()
        ]
        heading = f"# Log loss {self.log_loss:.4f}, against {self.flat_log_loss:.4f} when flat.\n"
        return heading + "".join(lines).replace("\x7f", "\\u007f")


class _Sample:
    """Whole keys, halved in number whenever they overflow; with few keys, the log's beginning."""

    def __init__(self) -> None:
        self.columns: dict[str, NDArray[Any]] = {}
        self._halvings, self._full = 0, False

    def take(self, reader: CellReader, cells: Cells) -> None:
        if self._full:
            return
        k = len(reader.model.outcomes)
        limit = min(SAMPLE_EVENTS, _SAMPLE_CELLS // k)
        new = {"keys": cells.keys, "amounts": cells.amounts.reshape(-1, k)}
        new |= {"times": cells.times} if len(cells.times) else {}
        chosen = self._chosen(cells.keys)
        self.columns = {
            name: np.concatenate([self.columns.get(name, column[:0]), column[chosen]])
            for name, column in new.items()
        }
        while len(keys := self.columns["keys"]) > limit:
            self._full = len(np.unique(keys[:limit])) < _KEYS_TO_HALVE
            self._halvings += 1
            rows = slice(limit) if self._full else self._chosen(keys)
            self.columns = {name: column[rows] for name, column in self.columns.items()}

    def _chosen(self, keys: Int64s) -> NDArray[np.bool_]:
        # Multiples of the golden ratio spread evenly, whatever pattern the keys first came in.
        return np.asarray(keys * 0.6180339887498949 % 1 < 0.5**self._halvings)


def fit(
    inputs: Any = None,
    *,
    config: PathLike | None = None,
    output: PathLike | None = None,
    watch: Watch = lambda _: None,
    **settings: Any,
) -> Fit:
    """Do what `urnstream fit` does. `inputs` may be a table. Keywords are its options."""
    with settings_of(inputs, config, settings) as given:
        return fit_with(given, config, output, watch)


def fit_with(
    settings: Settings, config: PathLike | None, output: PathLike | None, watch: Watch
) -> Fit:
    if settings.markets or settings.open or settings.expire:
        raise UrnstreamError(
            "fit finds one prior for keys that share their outcomes and never expire. Leave out "
            "markets, open and expire, or compare settings with `urnstream evaluate`."
        )
    if output:
        require_writable(output, Kind.FITTED, settings, config)
    unset = dict.fromkeys(("prior", "half_life", "window", "adaptive", "context", "previous"))
    plain = replace(settings, **unset, intervals=False, dispersion="model")
    sample, reader, summary, was_sorted = read_forecasts(plain, _Sample, watch)
    order = np.argsort(sample.columns["keys"], kind="stable")
    columns = {name: column[order] for name, column in sample.columns.items()}
    if not (amounts := columns["amounts"]).any():
        raise UrnstreamError("Every event has a weight of 0, so nothing can be fitted.")
    unit = float(amounts[amounts > 0].mean()) if settings.weight else 1.0
    search = Search(columns["keys"], columns.get("times", order[:0]), amounts, unit)
    best = search.best()
    prior, life = [float(f"{value:.4g}") for value in best.prior], _rounded(best.half_life)

    found = {name: getattr(settings, name) for name in _CARRIED}
    found |= {name: split(found[name]) for name in ("key", "counts")}
    found = {name: value for name, value in found.items() if value != getattr(Settings(), name)}
    if was_sorted:
        found["sort"] = True
    if is_table(settings):
        del found["inputs"]
    found |= {"outcomes": list(reader.model.outcomes), "prior": prior}
    result = Fit(
        settings=found | ({"half_life": life} if life else {}),
        log_loss=search.log_loss(np.array(prior), Span.parse(life, "half_life") if life else None),
        flat_log_loss=search.log_loss(np.ones(len(prior)), None),
        capped=bool(best.prior.sum() > 0.999 * MAX_STRENGTH * unit),
        events=len(order),
        keys=len(np.unique(columns["keys"])),
        summary=summary,
    )
    if output:
        with replacing(Path(output)) as file:
            file.write(result.to_toml().encode())
    return result


def _rounded(life: Span | None) -> float | str | None:
    if life is None or not life.timed:
        return float(f"{life.length:.3g}") if life else None
    units = {"d": 86400, "h": 3600, "m": 60}
    unit = next((name for name, seconds in units.items() if life.length >= seconds), "s")
    return f"{float(f'{life.length / units.get(unit, 1):.3g}'):g}{unit}"
