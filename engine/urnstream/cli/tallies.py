"""What the stages have counted, in words."""

import logging

from urnstream.markets.position_stage import keys_with_positions, realised_profit
from urnstream.pipeline.loop import Watch
from urnstream.pipeline.summary import Summary

_KINDS = {
    "first_values": "of those were a key's first value, and so gave no row.",
    "prices": "of those were prices.",
    "fills": "of those were fills.",
}
_TROUBLES = {
    "unusable_odds": "events had missing, invalid or crossed odds, and so no signals.",
    "unusable_inventory": "events lacked a number in --inventory, and so have no quotes.",
    "too_late": "records came too late to be forecast from earlier events alone, and got the "
    "prior. A replay can --sort them.",
    "unpooled": "records came too late for the adaptive pool, and were forecast from their key's "
    "counts. A replay can --sort them.",
    "went_back": "times, the stream went back and carried on. The events ahead of it were taken "
    "for wrong dates, and forecasts since then use them.",
    "late_prices": "prices came after their event's result, and so have no quotes.",
    "repeated_results": "results repeated an --event-id. Only the first was counted and settled.",
    "dropped_prices": "pending prices were dropped, since their key had too many.",
    "unpriced_fills": "fills had no usable odds, and took the latest price or else our own quote.",
    "unbooked_fills": "fills came after their result with no odds, and so are in no profit.",
    "unmatched_fills": "fills named an outcome that their key lacks, and so are in no position.",
}

log = logging.getLogger("urnstream")


def show_tallies(summary: Summary) -> None:
    tallies = +summary.tallies
    for level, texts in ((logging.INFO, _KINDS), (logging.WARNING, _TROUBLES)):
        for name in (name for name in texts if name in tallies):
            log.log(level, "%s %s", f"{tallies[name]:,}", texts[name])
    if summary.accepted and tallies["prices"] + tallies["fills"] == summary.accepted:
        log.warning("No record had a result in %r.", summary.job.get("outcome"))
    reasons = [f"{n:,} {name.partition(': ')[2]}" for name, n in tallies.items() if ": " in name]
    if reasons:
        log.info("Rows without quotes: %s.", ", ".join(reasons))


def show_positions(summary: Summary) -> None:
    states = summary.state.table.stages
    if (profit := realised_profit(states)) is None:
        return
    holding = keys_with_positions(states)
    log.info(
        "Realised profit: %s. Keys with open positions: %s.", f"{profit:+,.2f}", f"{holding:,}"
    )
    if summary.tallies["prices"] and not (summary.tallies["fills"] or profit or holding):
        log.warning("No record had a fill in %s.", summary.job.get("fill"))


def first_troubles() -> Watch:
    """For a live run, whose summary may be weeks away."""
    said: set[str] = set()

    def watch(summary: Summary) -> None:
        for name in (_TROUBLES.keys() & +summary.tallies) - said:
            said.add(name)
            log.warning("%s %s", f"{summary.tallies[name]:,}", _TROUBLES[name])

    return watch
