"""Remember how readers and databases were opened, where they cannot say so themselves."""

import contextlib
import os
import weakref
from typing import Any, NamedTuple

_MOST_CONNECTIONS = 1000


class Opening(NamedTuple):
    source: Any  # An absolute path, or whatever else the reader was given.
    status: os.stat_result | None
    position: int | None  # Of a file object, before the reader took its header from it.
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Registration(NamedTuple):
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Openings:
    """One for the process. A forked child inherits it along with the objects that it describes."""

    def __init__(self) -> None:
        self.readers: weakref.WeakKeyDictionary[Any, Opening] = weakref.WeakKeyDictionary()
        self.environments: weakref.WeakSet[Any] = weakref.WeakSet()
        self.connections: dict[int, Opening] = {}  # By id, since they take no weak references.
        self.callbacks: dict[int, dict[Any, Registration]] = {}  # Of each connection.

    def open_reader(
        self, original: Any, reader: Any, source: Any, *args: Any, **kwargs: Any
    ) -> None:
        remembered, status, position = source, None, None
        with contextlib.suppress(
            Exception
        ):  # A URL, or a file that the reader will complain about.
            if not isinstance(source, str | os.PathLike):
                position = source.tell()
            elif kwargs.get("filesystem") is None:
                remembered, status = os.path.abspath(source), os.stat(source)
        original(reader, source, *args, **kwargs)
        self.readers[reader] = Opening(remembered, status, position, args, kwargs)

    def open_environment(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        environment = original(*args, **kwargs)
        self.environments.add(environment)
        return environment

    def connect(
        self, original: Any, connection: Any, /, database: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        original(connection, database, *args, **kwargs)
        status = None
        with contextlib.suppress(OSError, TypeError, ValueError):
            status = os.stat(database)
        self._forget(id(connection))
        self.connections[id(connection)] = Opening(database, status, None, args, kwargs)
        if len(self.connections) > _MOST_CONNECTIONS:
            self._forget(next(iter(self.connections)))

    def _forget(self, address: int) -> None:
        self.connections.pop(address, None)
        self.callbacks.pop(address, None)

    def register(
        self, method: str, original: Any, connection: Any, /, *args: Any, **kwargs: Any
    ) -> None:
        """A later one with the same name and number of arguments takes the earlier one's place."""
        original(connection, *args, **kwargs)
        if id(connection) in self.connections:
            calls = self.callbacks.setdefault(id(connection), {})
            key = (method, *(a for a in (*args, *kwargs.values()) if type(a) in (str, int)))
            key += (len(calls),) if "extension" in method else ()  # Their order matters.
            calls.pop(key, None)
            calls[key] = Registration(method, args, kwargs)

    def close(self, original: Any, connection: Any) -> None:
        original(connection)
        self._forget(id(connection))


openings = Openings()
