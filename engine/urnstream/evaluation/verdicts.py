"""The sentences with which `evaluate`'s report answers its title."""

from collections.abc import Iterator
from typing import Literal

from urnstream.evaluation.provenance import counted
from urnstream.evaluation.result import Evaluation

NOISE = (
    "A ± gives the standard error: about how far a figure would move on another log like this one. "
    "Anything within two standard errors counts as noise."
)
_BASELINES = {
    "flat": "the flat prior (each key's own counts plus one, never forgotten)",
    "pooled": "pooled frequencies (all keys' counts together)",
}
_ROUNDING = 1e-9

Side = Literal["below", "above", "noise", "same", "unknown"]
_INTERVAL_HEADLINES: dict[Side | None, str] = {
    "above": " The intervals held.",
    "same": " The intervals held.",
    "noise": " The intervals held, to within noise.",
    "below": " The intervals were too narrow.",
    "unknown": " The intervals fell short, on too few events to be sure.",
}


def side_of_zero(value: float, error: float | None) -> Side:
    """
    >>> side_of_zero(-0.3, 0.1), side_of_zero(0.15, 0.1), side_of_zero(0.3, None)
    ('below', 'noise', 'unknown')
    """
    if abs(value) < _ROUNDING:
        return "same"
    if error is None:
        return "unknown"
    return "noise" if abs(value) <= 2 * error else "above" if value > 0 else "below"


def answer(result: Evaluation, coverage_error: float | None, one_outcome: bool) -> Iterator[str]:
    losses = result.scores["log_loss"]
    gaps = {who: (losses[who]["difference"] or 0.0, losses[who]["se"]) for who in _BASELINES}
    sides = {who: side_of_zero(*gap) for who, gap in gaps.items()}
    coverage_side = _coverage_side(result, coverage_error) if result.intervals else None
    headline = _against_baselines(sides) + _INTERVAL_HEADLINES.get(coverage_side, "")
    if result.summary.rejected:
        headline = f"On the accepted records alone: {headline[0].lower()}{headline[1:]}"
    yield "This log cannot tell." if one_outcome else headline

    yield (
        f"Each of {counted(result.summary.forecast, 'event')}, over "
        f"{counted(len(result.by_key), 'key')}, was forecast before it was counted. The log loss "
        f"was {losses['model']['value']:.4f}: that is the mean of −ln p for what then happened, "
        "so lower is better. "
    ) + " ".join(_comparison(who, *gaps[who], sides[who]) for who in _BASELINES)
    if result.intervals:
        model, coverage = result.summary.state.model, result.intervals["coverage"]
        error = "" if coverage_error is None else f" ± {coverage_error:.1%}"
        yield (
            f"The intervals promise to hold an outcome's count in its key's next "
            f"{counted(model.horizon, 'event')} {100 * model.level:.10g}% of the time. "
            f"Their coverage, or how often they did, was {coverage['model']['value']:.1%}{error}. "
            "Plain multinomial intervals, which take the forecast as exact, held "
            f"{coverage['multinomial']['value']:.1%} of the time."
        )
    yield " ".join([*result.notes, NOISE])


def _coverage_side(result: Evaluation, error: float | None) -> Side:
    coverage = result.intervals["coverage"]["model"]["value"] or 0.0
    surplus = coverage - result.summary.state.model.level
    return "above" if surplus > 0 else side_of_zero(surplus, error)


def _against_baselines(sides: dict[str, Side]) -> str:
    if "unknown" in sides.values():
        return "There are too few events to tell the forecasts from simple baselines."
    if {*sides.values()} == {"below"}:
        return "The forecasts beat both simple baselines by more than noise."
    verbs = {
        "below": "beat",
        "above": "lost to",
        "same": "equalled",
        "noise": "did not clearly beat",
    }
    flat, pooled = (verbs[side] for side in sides.values())
    return f"The forecasts {flat} each key's plain counts, and {pooled} one forecast for all keys."


def _comparison(who: str, gap: float, error: float | None, side: Side) -> str:
    if side == "same":
        return f"It is the same as that of {_BASELINES[who]}."
    size = f"{abs(gap):.2g}" if abs(gap) < 5e-5 else f"{abs(gap):.4f}"
    size += "" if error is None else f" ± {error:.4f}"
    weight = {"noise": ", which is within noise", "unknown": ""}.get(side, ", more than noise")
    direction = "higher" if gap > 0 else "lower"
    return f"It is {direction} than that of {_BASELINES[who]} by {size}{weight}."
