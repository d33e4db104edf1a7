"""Keys with outcomes of their own: listing them, and admitting their events."""

import logging
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from urnstream.base.arrays import NO_TIME, Floats, Int32s, contiguous, offsets_of, to_arrow
from urnstream.base.errors import UrnstreamError, listed, quoted
from urnstream.base.labels import TEXT, as_label, folded
from urnstream.events.checks import check_key
from urnstream.events.decoder import Decoder
from urnstream.events.outcomes import Outcomes
from urnstream.events.tables import columns_of, names_of
from urnstream.kernels.counting import layout, own_outcomes
from urnstream.kernels.counting.layout import CLOSED, SIZE, STATUS
from urnstream.kernels.counting.own_outcomes import MAX_OUTCOMES
from urnstream.model.settings import MIN_PRIOR, Prior, check_outcomes, check_prior
from urnstream.pipeline.side_files import read_table
from urnstream.state.records import Records

_COLUMNS = ("key", "outcome", "prior", "status")
_STATUSES = ("open", "withdrawn", "closed")

log = logging.getLogger("urnstream")


def outcomes_of(records: Records, key: str) -> dict[str, float]:
    """The key's labels that are not withdrawn, with their priors."""
    data, [location] = records.copies(records.index.number(check_key(key), add=False), NO_TIME)
    labels, priors = records.outcomes_in(data, location)
    return {label: float(prior) for label, prior in zip(labels, priors, strict=True) if prior}


def admit(records: Records, keys: pa.Array, labels: pa.Array) -> tuple[Int32s, dict[int, str]]:
    """Each event's label number, and the reason against each event that cannot be counted."""
    assert records.locations is not None
    slots = records.index.numbers(keys, add=False)
    numbers = records.labels.numbers(labels, add=False)
    if records.model.open and len(unseen := np.flatnonzero(numbers < 0)):
        numbers[unseen] = _new_labels(records, labels.take(unseen).cast(TEXT))
    verdicts = np.empty(len(slots), np.int32)
    model = (records.data, records.parameters, records.locations, records.model.open)
    own_outcomes.admit(*model, slots, numbers, verdicts)
    if records.model.open:
        new = np.flatnonzero(verdicts == own_outcomes.NEW_LABEL)
        if len(records.labels) > MAX_OUTCOMES and len(new):
            _require_room(records, keys.take(new).cast(TEXT), numbers[new])
        verdicts[new] = own_outcomes.ADMITTED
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
    """A named outcome matches in any case. Other labels are taken as typed, and twins are named."""
    numbers = Outcomes(records.model.outcomes).column(labels) + 1
    new = labels.take(rows := np.flatnonzero(numbers == 0))
    for label in new.unique().to_pylist():
        if (twin := records.spellings.setdefault(folded(label), label)) != label:
            log.warning(
                "The outcomes %s are counted apart. Name one in --outcomes to join them.",
                listed([twin, label]),
            )
    numbers[rows] = records.labels.numbers(new, add=True)
    return numbers


def _require_room(records: Records, keys: pa.Array, labels: Int32s) -> None:
    gains = (
        pa.table({"key": keys, "label": labels})
        .group_by("key")
        .aggregate([("label", "count_distinct")])
    )
    slots = records.index.numbers(contiguous(gains["key"]), add=False)
    sizes = records.locations_of(slots)[:, SIZE] + gains["label_count_distinct"].to_numpy()
    if sizes.max() > MAX_OUTCOMES:
        raise UrnstreamError(
            f"The key {quoted(gains['key'][sizes.argmax()].as_py())} would have over "
            f"{MAX_OUTCOMES:,} outcomes. Check that --outcome does not name a column of ids."
        )


def _second_look(records: Records, key: str, label: str, verdict: int) -> int | str:
    """The number of the key's outcome that differs only in case, or the reason to refuse."""
    if verdict == own_outcomes.CLOSED_KEY:
        return f"The key {quoted(key)} is closed. List it again to reopen it."
    if verdict == own_outcomes.UNKNOWN_KEY:
        return unlisted(key)
    outcomes = Outcomes(tuple(filter(None, outcomes_of(records, key))))
    if (index := outcomes.one(label)) < 0:
        return outcomes.complaint(label)
    return int(records.labels.numbers(outcomes.texts, add=False)[index])


def unlisted(key: str) -> str:
    return f"The key {quoted(key)} has no outcomes. List it among the markets."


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


def set_markets(records: Records, markets: Any, encoding: str = "utf-8") -> None:
    """List the keys of a mapping, a table or a file, all of them or none."""
    locate: Callable[[int], str] = "Row {} of the markets".format
    if isinstance(markets, Mapping) and not {"key", "outcome"} <= markets.keys():
        rows = [
            {"key": as_label(key, "key"), "outcome": label, "prior": prior}
            for key, outcomes in markets.items()
            for label, prior in checked_outcomes(records, outcomes, None).items()
        ]
        table = pa.Table.from_pylist(rows)
    elif isinstance(markets, str | os.PathLike):
        table, locate = read_table(os.fspath(markets), encoding, [*_COLUMNS[:2]], [*_COLUMNS[2:]])
    else:
        optional = [name for name in _COLUMNS[2:] if name in names_of(markets)]
        table = columns_of(markets, [*_COLUMNS[:2], *optional])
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
    known = records.locations_of(records.index.numbers(keys, add=False))[:, SIZE]
    if known.max() > MAX_OUTCOMES:  # so that a record, withdrawn outcomes included, is bounded
        raise UrnstreamError(f"A key has had over {MAX_OUTCOMES:,} outcomes. Use a new key.")
    every = records.slots_to_write(keys)
    order = np.argsort(every, kind="stable")
    slots, sizes = np.unique(every, return_counts=True)
    assert records.locations is not None
    most = records.width(records.locations[slots, SIZE] + sizes).sum()
    records.counters[layout.DATA_WANTED] = records.counters[layout.DATA_TOP] + most
    records.reserve(len(records))
    own_outcomes.define(
        *(records.data, records.held, records.parameters, records.section_array, records.counters),
        *(records.locations, slots, offsets_of(sizes)),
        *(records.labels.numbers(labels, add=True)[order], priors[order]),
    )
    records.locations[every[closed], STATUS] = CLOSED
