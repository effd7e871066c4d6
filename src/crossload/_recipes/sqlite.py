"""SQLite: a connection to a file is opened again; one to memory is copied, as a fork would."""

import contextlib
import os
import pathlib
import sqlite3
import urllib.parse
from typing import Any

from .._errors import CarryError
from .._library_state.adapters import carry
from .._notices import announce
from .._pickling import instances, loading
from .._pickling.file_identity import FileIdentity
from .._pickling.pickler import Pickler
from .._pickling.registry import Reduction, Refusal, reduces
from .openings import Opening, Registration, openings

_PARAMETERS = """
    timeout detect_types isolation_level check_same_thread factory cached_statements uri
""".split()
_PRAGMAS = (
    "foreign_keys",
    "query_only",
    "cache_size",
    "mmap_size",
    "busy_timeout",
    "recursive_triggers",
)


def _ask(connection: sqlite3.Connection, query: str) -> list[tuple[Any, ...]]:
    text, connection.text_factory = connection.text_factory, str
    try:
        cursor = sqlite3.Cursor(connection)  # Not `cursor()`, which would apply the row factory.
        return cursor.execute(query).fetchall()
    finally:
        connection.text_factory = text


@reduces(sqlite3.Connection)
def _reduce_connection(pickler: Pickler, connection: sqlite3.Connection) -> Reduction:
    sources: dict[str, Any] = {}
    opening = openings.connections.get(id(connection)) or Opening("", None, None, (), {})
    for _, name, path in _ask(connection, "pragma database_list"):
        if name == "temp" and not _ask(connection, "select 1 from temp.sqlite_master limit 1"):
            continue
        if path and name != "temp":
            if connection.in_transaction:
                raise Refusal(
                    "it has changes that are not committed, which no other connection can see"
                )
            sources[name] = FileIdentity.of(
                path, opening.status if name == "main" and _is_same(opening, path) else None
            )
            pickler.note(connection, "reopened", sources[name].size, path)
        elif name == "temp" or not hasattr(connection, "serialize"):
            raise Refusal("it has temporary or in-memory tables that this Python cannot copy")
        else:
            is_empty = not _ask(connection, f'pragma "{name}".page_count')[0][0]
            sources[name] = b"" if is_empty else connection.serialize(name=name)
    pragmas = {
        name: rows[0][0] for name in _PRAGMAS if (rows := _ask(connection, f"pragma {name}"))
    }
    attributes = {
        name: getattr(connection, name)
        for name in ("row_factory", "text_factory", "isolation_level")
    }
    if not _ask(connection, "select 'a' like 'A'")[0][0]:  # This one cannot be read.
        pragmas["case_sensitive_like"] = True
    arguments = (type(connection), sources, pragmas, attributes, _options_of(opening))
    calls = list(openings.callbacks.get(id(connection), {}).values())
    if calls and pickler.can_carry(calls):
        return instances.guarded(
            (_connect, arguments, calls, None, None, _register), type(connection)
        )
    is_incomplete = bool(calls) or _has_callbacks(connection, "case_sensitive_like" in pragmas)
    if is_incomplete and not getattr(pickler, "is_dry_run", False):
        announce(
            "sqlite callbacks",
            "a SQLite connection's functions cannot be carried; workers have them only if "
            "the top of a guarded script registers them",
        )
    connect = _connect_without_callbacks if is_incomplete else _connect
    return instances.guarded((connect, arguments), type(connection))


def _options_of(opening: Opening) -> dict[str, Any]:
    given = dict(zip(_PARAMETERS, opening.args, strict=False)) | opening.kwargs
    options: dict[str, Any] = {
        name: given[name] for name in ("timeout", "detect_types") if name in given
    }
    if given.get("uri") and (source := os.fsdecode(opening.source)).startswith("file:"):
        options["query"] = urllib.parse.urlsplit(source).query  # Such as `mode=ro`.
    return options


def _register(connection: sqlite3.Connection, calls: list[Registration]) -> None:
    for method, args, kwargs in calls:
        getattr(sqlite3.Connection, method)(connection, *args, **kwargs)


def _has_callbacks(connection: sqlite3.Connection, has_own_like: bool) -> bool:
    """Functions, aggregates or collations beyond those of a new connection."""
    queries = ("pragma function_list", "pragma collation_list")
    with contextlib.closing(sqlite3.Connection(":memory:")) as new:
        if has_own_like:  # That pragma registers functions.
            new.execute("pragma case_sensitive_like = 1")
        return any(len(_ask(connection, query)) > len(_ask(new, query)) for query in queries)


def _connect_without_callbacks(*arguments: Any) -> sqlite3.Connection:
    return loading.mark_incomplete(_connect(*arguments))


def _is_same(opening: Opening, path: str) -> bool:
    """The record may be that of an earlier connection at the same address."""
    return opening.status is not None and os.path.basename(
        os.fsdecode(opening.source)
    ) == os.path.basename(path)


def _connect(
    kind: Any,
    sources: dict[str, Any],
    pragmas: dict[str, Any],
    attributes: dict[str, Any],
    options: dict[str, Any],
) -> sqlite3.Connection:
    connection = sqlite3.Connection.__new__(kind)
    for name, source in sources.items():
        path = source.verify() if type(source) is FileIdentity else ":memory:"
        if name == "main":
            query = options.pop("query", "")
            if query and type(source) is FileIdentity:
                path, options["uri"] = f"{pathlib.Path(path).as_uri()}?{query}", True
            sqlite3.Connection.__init__(connection, path, check_same_thread=False, **options)
            loading.close_later(connection.close)
        else:
            connection.execute("attach database ? as ?", (path, name))
        if type(source) is bytes and source:
            connection.deserialize(source, name=name)
    for name, value in pragmas.items():
        connection.execute(f"pragma {name} = {int(value)}")
    for name, value in attributes.items():
        setattr(connection, name, value)
    return connection


class _CursorWithoutRows(sqlite3.Cursor):
    """Rows that the parent had not fetched are lost: fail rather than seem to have none."""

    def _check(self) -> None:
        if self.description is None and not vars(self).get("has_executed"):
            raise CarryError(
                "this SQLite cursor's query ran in the parent; execute it again in the worker"
            )

    def execute(self, *args: Any) -> Any:
        vars(self)["has_executed"] = True
        return super().execute(*args)


def _checked(name: str) -> Any:
    def fetch(cursor: _CursorWithoutRows, *args: Any, **kwargs: Any) -> Any:
        cursor._check()
        return getattr(sqlite3.Cursor, name)(cursor, *args, **kwargs)

    return fetch


for _name in ("fetchone", "fetchmany", "fetchall", "__next__"):
    setattr(_CursorWithoutRows, _name, _checked(_name))


@reduces(sqlite3.Cursor)
def _reduce_cursor(pickler: Pickler, cursor: sqlite3.Cursor) -> Reduction:
    kind = sqlite3.Cursor if cursor.description is None else _CursorWithoutRows
    return instances.guarded(
        (_cursor, (cursor.connection, kind, cursor.row_factory)), sqlite3.Cursor
    )


def _cursor(connection: sqlite3.Connection, kind: Any, row_factory: Any) -> sqlite3.Cursor:
    cursor = connection.cursor(kind)
    cursor.row_factory = row_factory
    return cursor


@reduces(sqlite3.Row)
def _reduce_row(pickler: Pickler, row: sqlite3.Row) -> Reduction:
    return _row, (row.keys(), tuple(row))


def _row(names: list[str], values: tuple[Any, ...]) -> sqlite3.Row:
    """A row takes its column names from a cursor, which only a query can give them to."""
    columns = ", ".join('null as "{}"'.format(name.replace('"', '""')) for name in names)
    connection = sqlite3.connect(":memory:")
    try:
        return sqlite3.Row(connection.execute(f"select {columns}"), values)
    finally:
        connection.close()


def _set_conversions(module: Any, tables: tuple[dict[Any, Any], dict[Any, Any]]) -> None:
    module.converters.update(tables[0])
    for (kind, _), adapter in tables[1].items():
        module.register_adapter(kind, adapter)


carry("sqlite3", "conversions", lambda m: (m.converters, m.adapters), _set_conversions)
