"""Remember how readers and databases were opened, where they cannot say so themselves."""

import contextlib
import functools
import os
import weakref
from types import ModuleType
from typing import Any, NamedTuple

from .. import _patches
from .._hooks import ImportHooks

_READERS = {
    "pyarrow.ipc": ("RecordBatchFileReader", "RecordBatchStreamReader"),
    "pyarrow.parquet": ("ParquetFile",),
}


class Opening(NamedTuple):
    source: Any  # An absolute path, or whatever else the reader was given.
    status: os.stat_result | None
    position: int | None  # Of a file object, before the reader took its header from it.
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


known: "weakref.WeakKeyDictionary[Any, Opening]" = weakref.WeakKeyDictionary()
environments: "weakref.WeakSet[Any]" = weakref.WeakSet()
connections: dict[int, Opening] = {}  # By id, since they take no weak references.
_MOST_CONNECTIONS = 1000


def _open(original: Any, reader: Any, source: Any, *args: Any, **kwargs: Any) -> None:
    remembered, status, position = source, None, None
    with contextlib.suppress(Exception):  # A URL, or a file that the reader will complain about.
        if not isinstance(source, str | os.PathLike):
            position = source.tell()
        elif kwargs.get("filesystem") is None:
            remembered, status = os.path.abspath(source), os.stat(source)
    original(reader, source, *args, **kwargs)
    known[reader] = Opening(remembered if status else source, status, position, args, kwargs)


def _record(names: tuple[str, ...], module: ModuleType) -> None:
    for name in names:
        _patches.wrap(getattr(module, name), "__init__", _open, parameters=["source"])


def _open_environment(original: Any, *args: Any, **kwargs: Any) -> Any:
    environment = original(*args, **kwargs)
    environments.add(environment)
    return environment


def _connect(original: Any, database: Any, *args: Any, **kwargs: Any) -> Any:
    connection, status = original(database, *args, **kwargs), None
    with contextlib.suppress(OSError, TypeError, ValueError):
        status = os.stat(database)
    connections.pop(id(connection), None)
    connections[id(connection)] = Opening(database, status, None, args, kwargs)
    if len(connections) > _MOST_CONNECTIONS:
        connections.pop(next(iter(connections)), None)
    return connection


def join(hooks: ImportHooks) -> None:
    for module, names in _READERS.items():
        hooks.after(module, functools.partial(_record, names))
    hooks.after("lmdb", lambda lmdb: _patches.wrap(lmdb, "open", _open_environment))
    hooks.after("sqlite3", lambda sqlite3: _patches.wrap(sqlite3, "connect", _connect))
