"""Measured dispersion: how much more a key's counts vary than the model says.

A sequential test decides whether to widen, and the key's forecast errors decide by how much.
A key's evidence is KEY_FIELDS numbers, then OUTCOME_FIELDS numbers for each outcome.
"""

import numpy as np

from urnstream.base.arrays import Floats
from urnstream.kernels.runtime.jit import inlined

KEY_FIELDS = 2
OUTCOME_FIELDS = 4
EVENTS, ODDS = range(KEY_FIELDS)
SEEN, RECENT, LAGGED, EXCESS = range(OUTCOME_FIELDS)

THRESHOLD = 300.0  # by Ville's inequality, independent draws ever reach it with chance 1/300
MAX_ODDS = 100 * THRESHOLD  # so that old evidence can be lost again
RELEASED_ODDS = THRESHOLD / 20  # far enough down not to flicker
STAKE = 0.35  # the share of recent frequencies in the rival forecast
RECENT_EVENTS = 64.0
MIN_SPAN = 30.0  # errors over fewer events are nearly all sampling noise
MEMORY_SPANS = 10.0
LATEST_SHARE = 0.25  # large errors follow large errors
MARGIN = 1.25  # the variance is an estimate, and errors have heavier tails than a Beta's
MIN_SHAPE = 0.1  # below this a Beta collapses onto 0 or 1, and its interval narrows again
_NEGLIGIBLE = 1e-100  # keeps the frequency of an absent outcome from going subnormal, and slow


@inlined
def is_widened(evidence: Floats) -> bool:
    return bool(evidence[ODDS] >= THRESHOLD)


@inlined
def _raise_odds(evidence: Floats, outcome: int, horizon: float) -> float:
    """Score the event against independence, and return the gain for the recent frequencies.

    With μ the outcome's frequency over the earlier events, and f that over the recent ones,

        odds ← (odds + 64/(n + 64)²) · (1 + STAKE · (f/μ − 1))

    This is the Bayes factor of "from some event on, outcomes follow their recent frequencies"
    against exchangeable draws. The added terms are the prior on that event, and sum to under 1.
    It reads neither p nor the weights, so a poor prior or a short half-life cannot move it.
    """
    n = evidence[EVENTS]
    at = KEY_FIELDS + outcome * OUTCOME_FIELDS
    seen = evidence[at + SEEN]
    ratio = evidence[at + RECENT] * (n - 1) / seen if seen else 1.0
    youth = 1 / (n + RECENT_EVENTS)
    odds = evidence[ODDS] + RECENT_EVENTS * youth * youth
    evidence[ODDS] = min(odds * (1 + STAKE * (ratio - 1)), MAX_ODDS)
    evidence[at + SEEN] = seen + 1
    # "Recent" starts at 4 events, to catch bursts early, and lengthens to catch slow drift.
    return max(16 * youth, 1 / max(horizon, RECENT_EVENTS))


@inlined
def observe(
    evidence: Floats, p: Floats, total: float, outcome: int, weight: float, horizon: float
) -> None:
    """Take in an event, given the forecast p that stood before it and that forecast's α₀.

    With x the outcome's indicator, and bars for exponential means with gain 2/span,

        error = (x̄ − p̄) + (p − p̄)
        excess = the mean, over MEMORY_SPANS spans, of error² − p(1 − p)/span

    The error stands for that of a forecast held fixed for a span: the one-step errors, plus what
    p has since moved to absorb them. LAGGED holds x̄ − 2p̄. Every mean starts as a plain average.
    """
    if weight == 0:
        return
    widened = is_widened(evidence)
    evidence[EVENTS] += 1
    plain = 1 / evidence[EVENTS]
    span = max(horizon, MIN_SPAN)
    recent_gain = max(plain, _raise_odds(evidence, outcome, horizon))
    error_gain = max(plain, 2 / span)
    excess_gain = max(plain, 1 / (MEMORY_SPANS * span)) if plain < 1 else 0.0
    measured = modelled = 0.0
    for i in range(len(p)):
        at = KEY_FIELDS + i * OUTCOME_FIELDS
        x = 1.0 if i == outcome else _NEGLIGIBLE
        variance = p[i] * (1 - p[i])
        recent, lagged, excess = evidence[at + RECENT], evidence[at + LAGGED], evidence[at + EXCESS]
        excess += excess_gain * ((lagged + p[i]) ** 2 - variance * error_gain / 2 - excess)
        evidence[at + RECENT] = recent + recent_gain * (x - recent)
        evidence[at + LAGGED] = lagged + error_gain * (x - 2 * p[i] - lagged)
        evidence[at + EXCESS] = excess
        measured += excess
        modelled += variance
    # The odds fall in every lull between bursts, so the errors must agree that it is over.
    if widened and not is_widened(evidence):
        evidence[ODDS] = THRESHOLD if measured * (total + 1) > modelled else RELEASED_ODDS


@inlined
def concentration(evidence: Floats, index: int, p: float, total: float, horizon: float) -> float:
    """The concentration c that an outcome's intervals use once its key is widened.

    The mean of a span of draws varies by about p(1 − p)/span + p(1 − p)/(c + 1). Equate that with
    MARGIN times the measured error², a blend of the remembered and the latest, and solve for c.
    1/(c + 1) is the correlation between two draws, so it serves any other horizon too.
    """
    at = KEY_FIELDS + index * OUTCOME_FIELDS
    variance = p * (1 - p)
    noise = variance / min(max(horizon, MIN_SPAN), 2 * evidence[EVENTS])
    remembered, latest = evidence[at + EXCESS] + noise, (evidence[at + LAGGED] + p) ** 2
    excess = MARGIN * (remembered + LATEST_SHARE * (latest - remembered)) - noise
    if excess * (total + 1) <= variance or variance * total <= MIN_SHAPE:
        return total
    return float(min(total, max(variance / excess - 1, MIN_SHAPE / variance)))


def combine(evidence: Floats, later: Floats) -> Floats:
    """Rows of evidence, with that of events that came after. A widened key stays widened."""
    events, both = later[:, [EVENTS]], evidence.copy()
    share = events / np.maximum(events + evidence[:, [EVENTS]], 1)
    recent_share = np.maximum(share, events / (events + RECENT_EVENTS))
    both[:, EVENTS] += later[:, EVENTS]
    both[:, ODDS] = np.maximum(evidence[:, ODDS], later[:, ODDS])
    both[:, KEY_FIELDS + SEEN :: OUTCOME_FIELDS] += later[:, KEY_FIELDS + SEEN :: OUTCOME_FIELDS]
    for field, gain in ((RECENT, recent_share), (LAGGED, recent_share), (EXCESS, share)):
        columns = np.s_[:, KEY_FIELDS + field :: OUTCOME_FIELDS]
        both[columns] += gain * (later[columns] - evidence[columns])
    return both
