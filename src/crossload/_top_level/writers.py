"""Keep native code from writing again, where no table says which calls do."""

import os
import pathlib
import shutil
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from .._inspection import origins

_LARGEST_COPY = 256 << 20


def ignore_writes(connection: Any) -> Callable[[], object]:
    """Make a SQLite connection leave its file alone, until the result is called."""
    sqlite = sys.modules["sqlite3"]
    prefixes = ("SQLITE_INSERT", "SQLITE_CREATE", "SQLITE_DROP", "SQLITE_ALTER", "SQLITE_UPDATE")
    ignored = {getattr(sqlite, name) for name in dir(sqlite) if name.startswith(prefixes)}

    def decide(action: int, table: Any, _: Any, database: Any, trigger: Any) -> int:
        if database == "temp":
            return sqlite.SQLITE_OK
        if action == sqlite.SQLITE_DELETE:  # Ignoring would only make it delete row by row.
            return sqlite.SQLITE_IGNORE if table.startswith("sqlite_") else sqlite.SQLITE_DENY
        return sqlite.SQLITE_IGNORE if action in ignored else sqlite.SQLITE_OK

    connection.set_authorizer(decide)
    return lambda: connection.set_authorizer(lambda *_: sqlite.SQLITE_OK)


def call_on_copies(since: float, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For a library's function that is in no table, and is called for its effect.

    Given a file that was written since the parent started, it may be reading or writing it. With a
    copy it can do either.
    """
    owner = getattr(function, "__self__", None)
    module = getattr(function, "__module__", None) or type(owner).__module__
    is_library = origins.of_module(module) is origins.Origin.LIBRARY
    if not is_library or origins.package_of(module) in sys.stdlib_module_names:
        return function(*args, **kwargs)
    copies: dict[str, str] = {}

    def substitute(argument: Any) -> Any:
        if not _was_written(argument, since):
            return argument
        copy = os.path.join(tempfile.mkdtemp(prefix="crossload-"), os.path.basename(argument))
        copies[copy] = os.path.abspath(argument)
        shutil.copy2(argument, copy)
        return type(argument)(copy)

    try:
        return function(*map(substitute, args), **{k: substitute(v) for k, v in kwargs.items()})
    finally:
        for copy, original in copies.items():  # The library may have kept the name.
            try:
                os.symlink(original, f"{copy}.link")
                os.replace(f"{copy}.link", copy)
            except OSError:
                continue


def _was_written(path: Any, since: float) -> bool:
    if type(path) is not str and not isinstance(path, pathlib.Path):
        return False
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return False
    return os.path.isfile(path) and status.st_mtime >= since and status.st_size <= _LARGEST_COPY
