"""DuckDB, cut off from files, the network and extensions, and the syntax trees that it parses."""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from typing import Any

import pyarrow as pa

from urnstream.base.arrays import contiguous
from urnstream.base.errors import UrnstreamError

if find_spec("duckdb") is None:
    raise UrnstreamError("--derive and --where need DuckDB. In a clone, run: pip install '.[sql]'")

import duckdb

Node = dict[str, Any]
Error = duckdb.Error
NOT_THE_RECORDS_FAULT = (duckdb.FatalException, duckdb.InternalException, duckdb.InterruptException)

_SELECT = "SELECT "
_SANDBOX: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "threads": 1,
}
_OF_OTHER_ROWS = {"SUBQUERY": "a subquery", "WINDOW": "a window function"}
_NOT_NAMES = {"STAR", "POSITIONAL_REFERENCE", "PARAMETER", "DEFAULT"}
# These read the clock or the session. They are not VOLATILE, since one query sees one value.
_SESSION_PREFIXES = (
    "current_",
    "get_current_",
    "txid_",
    "json_serialize_",
    "transaction_timestamp",
)
_CLOCK_FUNCTIONS = {"now", "today", "localtime", "localtimestamp"}
_CLOCK_WORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}


@cache
def _database() -> Any:
    database = duckdb.connect(config=_SANDBOX)
    # By default these follow the machine, and rows would differ from one to the next.
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")
    database.execute("SET GLOBAL lock_configuration = true")
    return database


def _query(sql: str) -> list[Any]:
    with _database().cursor() as cursor:
        return list(cursor.sql(sql).fetchall())


def _call(function: str, text: str) -> str:
    literal = text.replace("'", "''")  # binding a parameter would import pandas
    return str(_query(f"SELECT {function}('{literal}')")[0][0])


class _Stream:
    """Hides a table's class, since DuckDB would import Arrow's datasets, and pandas, to scan it."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._table.__arrow_c_stream__(requested_schema)


def evaluate(sql: str, table: pa.Table) -> pa.Array:
    """An expression's value for each row, in order."""
    with _database().cursor() as cursor:
        rows = cursor.from_arrow(_Stream(table)).project(f"{sql} AS v")
        return contiguous(rows.to_arrow_table().column(0))


def parse(text: str) -> Node:
    """The tree of one expression. A ValueError says what else the text is."""
    parsed = json.loads(_call("json_serialize_sql", _SELECT + text))
    if parsed["error"]:
        raise ValueError(
            f"is not an SQL expression: {parsed['error_message']}. Put text in 'single quotes', "
            'and a name that has spaces or is a word of SQL in "double quotes"'
        )
    queries = [statement["node"] for statement in parsed["statements"]]
    items = queries[0].get("select_list", []) if len(queries) == 1 else []
    if len(items) != 1 or items[0]["alias"] or _clauses(queries[0]) != _clauses(_bare_query()):
        raise ValueError("is not one SQL expression. Leave out SELECT, FROM, AS and other clauses")
    return dict(items[0])


@cache
def _bare_query() -> Node:
    return dict(json.loads(_call("json_serialize_sql", _SELECT + "1"))["statements"][0]["node"])


def _clauses(query: Node) -> Node:
    return query | {"select_list": []}


def unparse(node: Node) -> str:
    statement = {"node": _bare_query() | {"select_list": [node]}, "named_param_map": []}
    query = json.dumps({"error": False, "statements": [statement]})
    return _call("json_deserialize_sql", query).removeprefix(_SELECT)


def span(node: Node) -> slice:
    """Where the node is in the UTF-8 bytes of the text that was parsed."""
    start = node["query_location"] - len(_SELECT)
    return slice(start, start + node["query_location_length"])


def nodes(tree: Any, bound: frozenset[str] = frozenset()) -> Iterator[Node]:
    """Every node, outermost first, except those that name a parameter of a lambda."""
    if isinstance(tree, dict):
        if tree.get("syntax_type") == "LAMBDA_KEYWORD":
            bound |= {node["column_names"][0].lower() for node in columns(tree["lhs"])}
        if "class" in tree and tree.get("column_names", [""])[0].lower() not in bound:
            yield tree
        tree = list(tree.values())
    for branch in tree if isinstance(tree, list) else ():
        yield from nodes(branch, bound)


def columns(tree: Node) -> list[Node]:
    return [node for node in nodes(tree) if node["class"] == "COLUMN_REF"]


def beyond_one_record(tree: Node) -> str | None:
    """What, if anything, makes the value depend on more than the record's own columns."""
    for node in nodes(tree):
        kind = node["class"]
        if kind in _OF_OTHER_ROWS:
            return _OF_OTHER_ROWS[kind]
        if kind in _NOT_NAMES:
            return "something that is not a column's name"
        if kind == "COLUMN_REF" and ".".join(node["column_names"]).lower() in _CLOCK_WORDS:
            return f"{node['column_names'][0]}, which changes from one run to the next"
        if kind == "FUNCTION" and (fault := _function_fault(node)):
            return fault
    return None


def _function_fault(call: Node) -> str | None:
    name = call["function_name"].lower()
    kinds, macros = _functions().get(name, (set(), []))
    if "aggregate" in kinds:
        return f"the aggregate {name}()"
    if name in ("unnest", "unlist"):
        return f"{name}() in place of --explode"
    reads_clock = name in _CLOCK_FUNCTIONS or (name == "age" and len(call["arguments"]) == 1)
    if "VOLATILE" in kinds or reads_clock or name.startswith(_SESSION_PREFIXES):
        return f"the volatile function {name}()"
    if any(beyond_one_record(parse(macro)) for macro in macros):
        return f"{name}(), which reads the clock or other rows"
    return None


@cache
def _functions() -> dict[str, tuple[set[str], list[str]]]:
    """For each name: its kinds and stabilities, and the definitions of its macros."""
    found: dict[str, tuple[set[str], list[str]]] = defaultdict(lambda: (set(), []))
    listing = "SELECT DISTINCT function_name, function_type, stability, macro_definition"
    for name, kind, stability, macro in _query(f"{listing} FROM duckdb_functions()"):
        found[name][0].update((kind, stability))
        found[name][1].extend([macro] if kind == "macro" else [])
    return dict(found)
