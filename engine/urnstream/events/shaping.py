"""From a feed's records to rows that are events: explode, then derive, then filter."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import Int64s, contiguous, to_arrow
from urnstream.base.errors import UrnstreamError, quoted
from urnstream.base.labels import TEXT, as_text, valid_text
from urnstream.contract import Nested
from urnstream.events import nesting
from urnstream.events.decoder import trimmed

if TYPE_CHECKING:
    from urnstream.events.expressions import Expression

_DERIVATION = re.compile(r"\s*([^=<>!'()]+?)\s*=(.*\S.*)", re.DOTALL)
_Scope = Mapping[str, int]
"""The derived columns that a name may mean, each with its place among the derivations."""


@dataclass
class Rows:
    """A batch on its way through the steps. Input columns go by name, and derived ones by place."""

    columns: dict[str | int, pa.Array]
    problems: dict[int, str]
    records: Int64s
    """The record that each row came from, in rising order."""
    elements: Int64s
    """Which element of its record each row is, from 1. It is 0 for a whole record."""
    filtered: Int64s = field(default_factory=lambda: np.empty(0, np.int64))
    """The record of each row that was left out, and each record that had no elements."""
    filled: set[str] = field(default_factory=set)
    """The inputs of expressions that had some value."""

    def keep(self, wanted: Any) -> None:
        """Leave out the other rows. One that has a problem stays, to be set aside."""
        wanted[list(self.problems)] = True
        rows = np.flatnonzero(wanted)
        if len(rows) < len(wanted):
            self.filtered = np.r_[self.filtered, self.records[~wanted]]
            self.columns = {name: c.take(to_arrow(rows)) for name, c in self.columns.items()}
            places = rows.searchsorted(list(self.problems)).tolist()
            self.problems = dict(zip(places, self.problems.values(), strict=True))
            self.records, self.elements = self.records[rows], self.elements[rows]


class Shape:
    """Gives the columns `names`. With `tidy`, expressions see text as keys do: blank is null."""

    def __init__(
        self,
        names: Sequence[str],
        explode: str | None,
        derive: Sequence[str],
        where: str | None,
        *,
        tidy: bool,
    ) -> None:
        if explode and not all(explode.split(".")):
            raise UrnstreamError(f"--explode is {quoted(explode)}. Give a path such as mc.rc.")
        self.names, self.explode, self._tidy = list(names), explode, tidy
        self.derived: dict[str, int] = {}
        self._steps: list[tuple[Expression, _Scope]] = []
        for derivation in derive:
            name, text = _split(derivation)
            if name in self.derived:
                raise UrnstreamError(f"--derive gives {quoted(name)} twice. Rename one.")
            self._steps.append((_expression(text, name), dict(self.derived)))
            self.derived[name] = len(self._steps) - 1
        self._where = _expression(where, "--where", test=True) if where else None

        tested = self._where.names if self._where else []
        needed = self._needed([*self.names, *tested], self.derived)
        fields = [name for name in self.names if _origin(name, self.derived) == name]
        self.read_by_sql = [n for n in needed if isinstance(n, str) and n not in fields]
        """The input columns that only expressions read."""
        self._fields = [*fields, *map(Nested, self.read_by_sql)]
        self._root = explode and explode.partition(".")[0]
        self._inner = [name for name in self._fields if name.partition(".")[0] == self._root]
        self.inputs = [name for name in self._fields if name not in self._inner]
        """The columns to ask a source for."""
        self.inputs += [Nested(self._root)] if self._root else []
        if self.names and not self.inputs:
            raise UrnstreamError("Nothing is taken from the input. Name a column in --derive.")

    def definition(self, name: str | None, scope: _Scope | None = None) -> object:
        """What a column is made from, or with no name the filter. Equal ones mean the same."""
        expression, scope = self._where, self.derived if scope is None else scope
        if name is not None:
            if isinstance(origin := _origin(name, scope), str):
                return name
            expression, scope = self._steps[origin]
        if expression is None:
            return None
        return expression.canonical(), [self.definition(n, scope) for n in expression.names]

    def apply(self, records: pa.Table, unreadable: Mapping[int, str]) -> tuple[pa.Table, Rows]:
        """The shaped table, and what is known of its rows."""
        count = len(records)
        columns: dict[str | int, pa.Array] = {
            name: without_views(contiguous(records[name])) for name in self.inputs
        }
        rows = Rows(columns, dict(unreadable), np.arange(count), np.zeros(count, np.int64))
        if self.explode:
            rows = self._exploded(rows, self.explode)
        if self._where:  # first, so that what it leaves out cannot fail in other expressions
            passed = self._computed(self._where, self.derived, rows)
            rows.keep(np.array(passed.cast(pa.uint8())) == 1)
        shaped = [self._column(name, self.derived, rows) for name in self.names]
        rows.columns = {}
        return pa.table(shaped, self.names), rows

    def _needed(self, names: Sequence[str], scope: _Scope) -> dict[str | int, None]:
        found: dict[str | int, None] = {}
        for origin in (_origin(name, scope) for name in names):
            if isinstance(origin, int) and origin not in found:
                expression, earlier = self._steps[origin]
                found |= self._needed(expression.names, earlier)
            found[origin] = None
        return found

    def _exploded(self, whole: Rows, path: str) -> Rows:
        found = nesting.explode(whole.columns.pop(str(self._root)), path, self._inner)
        # A record that cannot be read has one row, of nulls, in place of its elements.
        unreadable = found.unreadable | whole.problems
        bad = np.array(list(unreadable), np.int64)
        good = np.flatnonzero(~np.isin(found.records, bad))
        records, picks = np.r_[found.records[good], bad], np.r_[good, np.full(len(bad), -1)]
        order = np.argsort(records, kind="stable")
        records, picks = records[order], picks[order]
        columns = {name: c.take(to_arrow(records)) for name, c in whole.columns.items()}
        for name, values in found.columns.items():
            columns[name] = values.take(pa.array(picks, mask=picks < 0)) if len(bad) else values
        problems = dict(zip(records.searchsorted(bad).tolist(), unreadable.values(), strict=True))
        for row in np.flatnonzero(np.isin(picks, list(found.problems))).tolist():
            problems[row] = found.problems[picks[row]]
        sizes = np.bincount(records, minlength=len(whole.records))
        elements = np.arange(1, len(records) + 1) - (sizes.cumsum() - sizes)[records]
        elements[picks < 0] = 0
        return Rows(columns, problems, records, elements, np.flatnonzero(sizes == 0))

    def _column(self, name: str, scope: _Scope, rows: Rows) -> pa.Array:
        """A derived column is computed when it is first wanted."""
        if isinstance(origin := _origin(name, scope), str):
            return rows.columns[name]
        if origin not in rows.columns:
            rows.columns[origin] = self._computed(*self._steps[origin], rows)
        own, *path = [name] if name in scope else name.split(".")
        return nesting.field_of(rows.columns[origin], own, path)

    def _computed(self, expression: "Expression", scope: _Scope, rows: Rows) -> pa.Array:
        columns, tidied = [], set()
        for name in expression.names:
            column = self._column(name, scope, rows)
            if _origin(name, scope) == name:
                column, invalid = valid_text(column)
                for row in np.flatnonzero(invalid).tolist():
                    rows.problems.setdefault(row, f"{quoted(name)} is not UTF-8 text.")
                kind = getattr(column.type, "value_type", column.type)
                if self._tidy and kind in (TEXT, pa.string()) and not nesting.is_array(column.type):
                    column = trimmed(as_text(column, name))
                    tidied.add(name)
                if column.null_count < len(column):
                    rows.filled.add(name)
            columns.append(column)
        values, problems = expression.evaluate(columns, len(rows.records), tidied)
        rows.problems = problems | rows.problems
        return values


def _origin(name: str, scope: _Scope) -> str | int:
    """The derivation that gives the name, or the struct that it is in; or else the input's name."""
    return scope.get(name, scope.get(name.partition(".")[0], name))


def _split(derivation: str) -> tuple[str, str]:
    if not (match := _DERIVATION.fullmatch(derivation)):
        raise UrnstreamError(
            f'--derive is {quoted(derivation)}. Give NAME=SQL, as in "class=left(status, 1)".'
        )
    return match[1].strip('"'), match[2].strip()


def _expression(text: str, option: str, *, test: bool = False) -> "Expression":
    from urnstream.events.expressions import Expression  # which imports DuckDB

    return Expression(text, option, test=test)


def without_views(column: pa.Array) -> pa.Array:
    """Arrow cannot take rows from a view, which is how Polars gives its text."""

    def plain(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_struct(kind):
            return pa.struct([inner.with_type(plain(inner.type)) for inner in kind])
        if pa.types.is_dictionary(kind):
            return pa.dictionary(kind.index_type, plain(kind.value_type))
        if nesting.is_array(kind):
            return pa.large_list(plain(kind.value_type))
        return {pa.string_view(): TEXT, pa.binary_view(): pa.large_binary()}.get(kind, kind)

    return column.cast(plain(column.type)) if "_view" in str(column.type) else column
