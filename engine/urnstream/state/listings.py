"""Keys with outcomes of their own: listing them, and admitting their events."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from urnstream.base.arrays import NO_TIME, Floats, Int32s, offsets_of, to_arrow
from urnstream.base.errors import Reason, UrnstreamError, listed, quoted
from urnstream.base.labels import TEXT, as_label, folded
from urnstream.events.checks import check_key
from urnstream.events.decoder import Decoder
from urnstream.events.outcomes import Outcomes
from urnstream.events.tables import columns_of, names_of
from urnstream.kernels.counting import layout, own_outcomes
from urnstream.kernels.counting.layout import CLOSED, SIZE, STATUS
from urnstream.kernels.counting.own_outcomes import MAX_OUTCOMES
from urnstream.model.settings import MIN_PRIOR, Prior, check_outcomes, check_prior
from urnstream.state.records import Records
from urnstream.state.stage_states import PINNED

COLUMNS, OPTIONAL_COLUMNS = ["key", "outcome"], ["prior", "status"]
_STATUSES = ("open", "withdrawn", "closed")

log = logging.getLogger("urnstream")


def outcomes_of(records: Records, key: str) -> dict[str, float]:
    """The key's labels that are not withdrawn, with their priors."""
    data, [location] = records.copies(records.find(check_key(key)), NO_TIME)
    labels, priors = records.outcomes_in(data, location)
    return {label: float(prior) for label, prior in zip(labels, priors, strict=True) if prior}


def admit(records: Records, keys: pa.Array, labels: pa.Array) -> tuple[Int32s, dict[int, str]]:
    """Each event's label number, and the reason against each event that cannot be counted."""
    assert records.locations is not None
    slots, numbers = records.find(keys), records.labels.numbers(labels, add=False)
    if records.model.open and len(unseen := np.flatnonzero(numbers < 0)):
        # A named outcome matches in any case. The empty label comes before them.
        named = Outcomes(records.model.outcomes).column(labels.take(unseen).cast(TEXT))
        numbers[unseen] = np.where(named < 0, -1, named + 1)
    verdicts = np.empty(len(slots), np.int32)
    model = (records.data, records.parameters, records.locations, records.model.open)
    own_outcomes.admit(*model, slots, numbers, verdicts)
    if records.model.open:
        new = np.flatnonzero(verdicts == own_outcomes.NEW_LABEL)
        if len(records.labels) + len(new) > MAX_OUTCOMES:
            new = new[_have_room(records, slots[new], keys.take(new), labels.take(new))]
        verdicts[new] = own_outcomes.ADMITTED
        if len(new := new[numbers[new] < 0]):
            numbers[new] = _new_labels(records, labels.take(new).cast(TEXT))
        verdicts[numbers == 0] = own_outcomes.UNKNOWN_OUTCOME  # an empty label
    problems: dict[int, str] = {}
    if not len(rows := np.flatnonzero(verdicts)):
        return numbers, problems
    judged: dict[tuple[str, str], int | str] = {}
    pairs = zip(*(texts.take(rows).to_pylist() for texts in (keys, labels)), strict=True)
    for row, pair in zip(rows.tolist(), pairs, strict=True):
        if pair not in judged:
            judged[pair] = _second_look(records, pair[0], pair[1], verdicts[row])
        if isinstance(verdict := judged[pair], str):
            problems[row] = verdict
        else:
            numbers[row] = verdict
    return numbers, problems


def _new_labels(records: Records, labels: pa.Array) -> Int32s:
    """They are taken as typed, with a warning of any two that differ only in case."""
    for label in labels.unique().to_pylist():
        if (twin := records.spellings.setdefault(folded(label), label)) != label:
            log.warning(
                "The outcomes %s are counted apart. Name one in --outcomes to join them.",
                listed([twin, label]),
            )
    return records.labels.numbers(labels, add=True)


def _have_room(
    records: Records, slots: Int32s, keys: pa.Array, labels: pa.Array
) -> NDArray[np.bool_]:
    """For events with labels that are new to their keys, whether each is within the limit."""
    key, label = (np.asarray(t.cast(TEXT).dictionary_encode().indices, int) for t in (keys, labels))
    _, firsts, pair = np.unique(key * len(key) + label, return_index=True, return_inverse=True)
    order = np.lexsort((firsts, key[firsts]))
    owners, ranks = key[firsts][order], np.empty(len(firsts), int)
    ranks[order] = np.arange(len(firsts)) - np.searchsorted(owners, owners)
    sizes = records.locations_of(slots)[:, SIZE] - 1  # less the place for unseen labels
    return np.asarray(sizes + ranks[pair] < MAX_OUTCOMES)


def _second_look(records: Records, key: str, label: str, verdict: int) -> int | str:
    """The number of the key's outcome that differs only in case, or the reason to refuse."""
    # Trading stops before the result is known, and the result must still settle our position.
    closed = verdict == own_outcomes.CLOSED_KEY
    if verdict == own_outcomes.UNKNOWN_KEY or (
        closed and not records.stages.field(PINNED, 0)[records.find(key.encode()).item()]
    ):
        return _key_refusal(key, verdict)
    if verdict == own_outcomes.NEW_LABEL:
        return Reason(
            f"The key {quoted(key)} has {MAX_OUTCOMES:,} outcomes already. "
            "Check that --outcome does not name a column of ids.",
            "outcome",
        )
    outcomes = Outcomes(tuple(filter(None, outcomes_of(records, key))))
    if (index := outcomes.one(label)) < 0:
        return outcomes.complaint(label)
    return int(records.labels.numbers(outcomes.texts, add=False)[index])


def refused_keys(records: Records, keys: pa.Array) -> dict[int, str]:
    locations = records.locations_of(records.find(keys))
    closed = locations[:, STATUS] == CLOSED
    verdicts = np.where(closed, own_outcomes.CLOSED_KEY, own_outcomes.UNKNOWN_KEY)
    rows = np.flatnonzero(closed | (locations[:, SIZE] == 0)).tolist()
    return {row: _key_refusal(keys[row].as_py(), verdicts[row]) for row in rows}


def _key_refusal(key: str, verdict: int) -> str:
    if verdict == own_outcomes.CLOSED_KEY:
        return Reason(f"The key {quoted(key)} is closed. List it again to reopen it.", "key")
    return unlisted(key)


def unlisted(key: str) -> str:
    return Reason(f"The key {quoted(key)} has no outcomes. List it among the markets.", "key")


def change(records: Records, key: str, priors: dict[str, float], *, closed: bool = False) -> None:
    """Set some of a key's priors and keep the rest. A prior of 0 withdraws its outcome."""
    present = outcomes_of(records, key)
    if present.pop("", None) and priors:
        raise UrnstreamError(
            f"The key {quoted(key)} is open. Fix its outcomes with set_outcomes first."
        )
    for label in priors.keys() - present.keys():
        if not priors[label]:
            raise UrnstreamError(Outcomes(tuple(present)).complaint(label))
    if closed and not present:
        raise UrnstreamError(unlisted(key))
    left = {label: prior for label, prior in (present | priors).items() if prior}
    set_outcomes(records, key, left, closed=closed)


def set_outcomes(
    records: Records, key: str, priors: Mapping[str, float], *, closed: bool = False
) -> None:
    if not priors:
        raise UrnstreamError(f"The key {quoted(key)} would have no outcome left. Close it instead.")
    keys, labels = pa.array([check_key(key)] * len(priors), TEXT), pa.array(list(priors), TEXT)
    _define(records, keys, labels, np.array([*priors.values()]), np.full(len(priors), closed))


def checked_outcomes(records: Records, outcomes: Any, prior: Prior | None) -> dict[str, float]:
    """From labels with a prior, or from a mapping of labels to their priors."""
    labels = check_outcomes(outcomes)
    if prior is None:
        prior = outcomes if isinstance(outcomes, Mapping) else records.model.flat_prior
    return dict(zip(labels, check_prior(prior, labels), strict=True))


def set_markets(records: Records, markets: Any, locate: Callable[[int], str]) -> None:
    """List the keys of a mapping or a table, all of them or none."""
    if isinstance(markets, Mapping) and not {"key", "outcome"} <= markets.keys():
        rows = [
            {"key": as_label(key, "key"), "outcome": label, "prior": prior}
            for key, outcomes in markets.items()
            for label, prior in checked_outcomes(records, outcomes, None).items()
        ]
        table = pa.Table.from_pylist(rows)
    else:
        optional = [name for name in OPTIONAL_COLUMNS if name in names_of(markets)]
        table = columns_of(markets, [*COLUMNS, *optional])
    if len(table):
        _define(records, *_checked(table, records.model.flat_prior, locate))


def _checked(
    table: pa.Table, flat_prior: float, locate: Callable[[int], str]
) -> tuple[pa.Array, pa.Array, Floats, NDArray[np.bool_]]:
    decoder = Decoder(table, tidy=True)
    keys, labels = decoder.keys(["key"]).cast(TEXT), decoder.labels("outcome").cast(TEXT)
    priors, status = np.full(len(table), flat_prior), np.zeros(len(table), int)
    if "prior" in table.column_names:
        given = decoder.weights("prior", blank=flat_prior, noun="prior")
        complaint = "The prior is {}. Give a positive number.".format
        decoder.refuse(given < MIN_PRIOR, to_arrow(given), complaint)
        priors = given
    if "status" in table.column_names:
        texts = decoder.labels("status", blank=_STATUSES[0])
        status = Outcomes(_STATUSES).column(texts)
        complaint = f"The status is {{!r}}. Use one of {listed(_STATUSES)}.".format
        decoder.refuse(status < 0, texts, complaint)
    key, label = (np.asarray(texts.dictionary_encode().indices, int) for texts in (keys, labels))
    repeated = np.ones(len(table), bool)
    repeated[np.unique(key * len(table) + label, return_index=True)[1]] = False
    decoder.refuse(repeated, labels, "The outcome {!r} is listed twice. Keep one row.".format)
    left = np.bincount(key, status != _STATUSES.index("withdrawn"))[key]
    complaint = (
        f"The key {{!r}} needs 1 to {MAX_OUTCOMES:,} outcomes that are not withdrawn.".format
    )
    decoder.refuse((left < 1) | (left > MAX_OUTCOMES), keys, complaint)
    if decoder.problems:
        row = min(decoder.problems)
        raise UrnstreamError(f"{locate(row)}: {decoder.problems[row]}")
    priors[status == _STATUSES.index("withdrawn")] = 0
    return keys, labels, priors, status == _STATUSES.index("closed")


def _define(
    records: Records, keys: pa.Array, labels: pa.Array, priors: Floats, closed: NDArray[np.bool_]
) -> None:
    known = records.locations_of(records.find(keys))[:, SIZE]
    if known.max() > MAX_OUTCOMES:  # so that a record, withdrawn outcomes included, is bounded
        raise UrnstreamError(f"A key has had over {MAX_OUTCOMES:,} outcomes. Use a new key.")
    every = records.slots_to_write(keys)
    order = np.argsort(every, kind="stable")
    slots, sizes = np.unique(every, return_counts=True)
    assert records.locations is not None
    most = records.width(records.locations[slots, SIZE] + sizes).sum()
    records.counters[layout.DATA_WANTED] = records.counters[layout.DATA_TOP] + most
    records.reserve()
    own_outcomes.define(
        *(
            records.data,
            records.snapshots,
            records.parameters,
            records.section_widths,
            records.counters,
        ),
        *(records.locations, slots, offsets_of(sizes)),
        *(records.labels.numbers(labels, add=True)[order], priors[order]),
    )
    records.locations[every[closed], STATUS] = CLOSED
