"""One SQL expression over one record's columns, computed for a whole batch."""

from collections.abc import Container, Sequence
from contextlib import suppress
from copy import deepcopy
from itertools import chain, combinations, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from urnstream.base.arrays import to_arrow
from urnstream.base.errors import Reason, UrnstreamError, printable, quoted
from urnstream.base.labels import TEXT
from urnstream.events import sql
from urnstream.events.sql import Node

_EQUALITIES = {
    f"COMPARE_{name}"
    for name in ("EQUAL", "NOTEQUAL", "IN", "NOT_IN", "DISTINCT_FROM", "NOT_DISTINCT_FROM")
}
_CASTS_TRIED = 200


class Expression:
    """`option` names it in messages. A `test` gives true or false, and never null."""

    def __init__(self, text: str, option: str, *, test: bool = False) -> None:
        self._text, self._test = text, test
        self._shown = printable(f'{option} "{text}"' if test else f'--derive "{option}={text}"')
        try:
            self._tree = sql.parse(text)
            deepcopy(self._tree)  # if this does not overflow the stack, no later walk will
        except RecursionError:
            raise UrnstreamError(f"{self._shown} is nested too deeply. Derive parts.") from None
        except (ValueError, sql.Error) as error:
            raise UrnstreamError(f"{self._shown} {error}.") from None
        if fault := sql.beyond_one_record(self._tree):
            raise UrnstreamError(
                f"{self._shown} uses {fault}. An expression sees one record, and must give the "
                "same value whenever it is run. Use only that record's columns."
            )
        for node in sql.nodes(self._tree):
            if node["class"] == "FUNCTION" and node["schema"] not in ("", "main"):
                call = f"{node['function_name']}({node['schema']}, …)"
                raise UrnstreamError(f"{self._shown} has a dot before a function. Write {call}.")
        self.names = list(dict.fromkeys(map(_name, sql.columns(self._tree))))
        """The columns that it reads."""
        self._compiled: dict[tuple[pa.DataType, ...], str] = {}

    def canonical(self) -> str:
        """The same for texts that differ only in `names`, spaces, brackets or the case of words."""
        return sql.unparse(self._renamed(self._tree))

    def evaluate(
        self, columns: Sequence[pa.Array], rows: int, blank_is_null: Container[str] = ()
    ) -> tuple[pa.Array, dict[int, str]]:
        """The values, from a column for each of `names`; and the reason for each row that fails."""
        arrays = list(columns) or [pa.nulls(rows)]
        table = pa.table(arrays, [f"c{place}" for place in range(len(arrays))])
        if (types := tuple(table.schema.types)) not in self._compiled:
            self._compiled[types] = self._compile(table[:0], blank_is_null)
        try:
            tried = _tried(self._compiled[types], table)
        except sql.Error as error:
            raise UrnstreamError(f"{self._shown} cannot be computed. {_brief(error)}") from None
        problems: dict[int, str] = {}
        if tried.null_count:
            failed = np.flatnonzero(tried.is_null().to_numpy(zero_copy_only=False))
            values = [_shown_values(column.take(to_arrow(failed))) for column in columns]
            for row, *given in zip(failed.tolist(), *values, strict=True):
                problems[row] = self._reason(given)
        return pc.struct_field(tried, [0]), problems

    def _reason(self, values: Sequence[object]) -> str:
        pairs = zip(self.names, values, strict=True)
        given = " and ".join(f"{quoted(name)} is {quoted(value)}" for name, value in pairs)
        return Reason(
            f"{self._shown} fails{given and ' where '}{given}. "
            "Mend the record, or write TRY_CAST or TRY(…) to get null for it.",
            "expression",
        )

    def _compile(self, empty: pa.Table, blank_is_null: Container[str]) -> str:
        """SQL for columns of these types. What would fail on any record is refused here."""
        tree = self._renamed(self._tree)
        blanks = {f"c{place}" for place, name in enumerate(self.names) if name in blank_is_null}
        for node in list(sql.nodes(tree))[::-1]:  # innermost first, since a node may be replaced
            # NULLIF is spelled out, so that its comparison is made exact too.
            if node.get("function_name") == "nullif" and len(node["arguments"]) == 2:
                value, other = (sql.unparse(given["expression"]) for given in node["arguments"])
                _replace(node, f"CASE WHEN ({value}) = ({other}) THEN NULL ELSE ({value}) END")
                node = node["case_checks"][0]["when_expr"]
            if node["type"] in _EQUALITIES:
                _make_equality_exact(
                    node.get("children") or [node["left"], node["right"]], empty, blanks
                )
        compiled = _short_circuited(tree) if self._test else f"({sql.unparse(tree)})"
        try:
            sql.evaluate(compiled, empty)
        except sql.Error as error:
            if cast := self._with_casts(empty):
                raise UrnstreamError(
                    f"{self._shown} takes text for a number. Values in CSV and JSON are text "
                    f"until they are cast, so write: {printable(cast)}"
                ) from None
            raise UrnstreamError(f"{self._shown} cannot be computed. {_brief(error)}") from None
        return compiled

    def _renamed(self, tree: Node) -> Node:
        """A copy that reads c0, c1…, since SQL would ignore case and take `a.b` for a table's."""
        tree = deepcopy(tree)
        for node in sql.columns(tree):
            node["column_names"] = [f"c{self.names.index(_name(node))}"]
        return tree

    def _with_casts(self, empty: pa.Table) -> str | None:
        """The text with the fewest casts of text to numbers that make it valid, if any do."""
        mentions = [n for n in sql.columns(self._tree) if _is_text(self._renamed(n), empty)]
        spans = sorted({(s.start, s.stop) for s in map(sql.span, mentions)}, reverse=True)
        choices = chain.from_iterable(combinations(spans, size + 1) for size in range(len(spans)))
        for chosen in islice(choices, _CASTS_TRIED):
            text = self._text.encode()
            for start, stop in chosen:
                text = b"%sCAST(%s AS DOUBLE)%s" % (text[:start], text[start:stop], text[stop:])
            with suppress(sql.Error, ValueError):
                sql.evaluate(sql.unparse(self._renamed(sql.parse(text.decode()))), empty)
                return text.decode()
        return None


def _tried(compiled: str, table: pa.Table) -> pa.Array:
    """Each value in a struct, which is null just where the expression fails."""
    try:
        return sql.evaluate(f"TRY(struct_pack(v := {compiled}))", table)
    except sql.Error as error:  # TRY lets some through, such as an unknown time zone
        if not len(table) or isinstance(error, sql.NOT_THE_RECORDS_FAULT):
            raise
    # So halves are tried, until each failing row is alone.
    if len(table) == 1:
        return pa.nulls(1, _tried(compiled, table[:0]).type)
    half = len(table) // 2
    return pa.concat_arrays([_tried(compiled, table[:half]), _tried(compiled, table[half:])])


def _name(column: Node) -> str:
    return ".".join(column["column_names"])


def _is_text(node: Node, empty: pa.Table) -> bool:
    with suppress(sql.Error):
        return sql.evaluate(sql.unparse(node), empty).type in (pa.string(), TEXT)
    return False


def _make_equality_exact(sides: list[Node], empty: pa.Table, blanks: Container[str]) -> None:
    """Make text equal to a number only if it is that number, and a blank value equal to ''."""
    literals = [side["literal"] for side in sides if side["class"] == "CONSTANT"]
    numeric = any(literal["kind"] in ("INTEGER", "NUMERIC") for literal in literals)
    blank = any(literal["kind"] == "STRING" and not literal["text"] for literal in literals)
    if not (numeric or blank):
        return
    for side in sides:
        if side["class"] == "CONSTANT" or not _is_text(side, empty):
            continue
        if numeric:  # DuckDB would round the text to the number's type, so that '15.4' = 15
            _replace(side, f"CAST({sql.unparse(side)} AS DECIMAL(38, 18))")
        elif side["class"] == "COLUMN_REF" and _name(side) in blanks:
            _replace(side, f"coalesce({_name(side)}, '')")


def _replace(node: Node, text: str) -> None:
    node.clear()
    node.update(sql.parse(text))


def _short_circuited(test: Node) -> str:
    """AND and OR as CASE, which stops at the first part that settles it. So one guards the next."""
    if test["class"] != "CONJUNCTION":
        return f"(({sql.unparse(test)}) IS TRUE)"
    settling = test["type"] == "CONJUNCTION_OR"
    cases = (
        f"WHEN {_short_circuited(part)} = {settling} THEN {settling}" for part in test["children"]
    )
    return f"(CASE {' '.join(cases)} ELSE {not settling} END)"


def _shown_values(column: pa.Array) -> list[object]:
    with suppress(pa.ArrowException):
        return list(column.cast(TEXT).to_pylist())
    return [f"a {column.type}"] * len(column)


def _brief(error: Exception) -> str:
    """DuckDB's first line. The rest quotes SQL that the user did not write."""
    return printable(str(error).partition("\n")[0].rstrip(".")) + "."
