"""Tell the user's files from libraries, and remember the code that was loaded from them.

Workers run the remembered code, so editing a file during a run changes nothing, as with fork.
"""

import contextlib
import functools
import os
import site
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any, NamedTuple

from . import _patches


class Source(NamedTuple):
    code: CodeType
    path: str
    cwd: str  # Top-level statements may open relative paths.


class Text(NamedTuple):
    data: bytes
    cwd: str


loaded: dict[str, Source] = {}
texts: dict[str, Text] = {}  # By absolute path, for code that must be run a statement at a time.
on_load: list[Callable[[str], None]] = []  # Told the name of each module of the user's.


def working_directory() -> str:
    """Empty if it has been deleted."""
    try:
        return os.getcwd()
    except OSError:
        return ""


def text_of(path: str) -> Text | None:
    """The file as it was when first asked about."""
    with contextlib.suppress(OSError, ValueError):
        path = os.path.abspath(path)
        if path not in texts and os.path.isfile(path):  # Reading a pipe would use it up.
            with open(path, "rb") as file:
                texts[path] = Text(file.read(), working_directory())
    return texts.get(path)


def _holds_installed_packages(folder: str) -> bool:
    """As `pip install --target` leaves it. A project's own folder has no such records."""
    try:
        names = os.listdir(folder)
    except (OSError, TypeError):
        return False
    records = sum(name.endswith(".dist-info") for name in names)
    return records > 1 and os.path.realpath(folder) != working_directory()


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [os.path.dirname(os.__file__), os.path.dirname(__file__), *site.getsitepackages()]
    folders += filter(_holds_installed_packages, filter(os.path.isabs, sys.path))
    folders += [os.path.realpath(folder) for folder in folders]
    return tuple(os.path.normcase(os.path.join(f, "")) for f in folders if f != sys.prefix)


def is_library_file(path: str) -> bool:
    path = os.path.normcase(path)
    return (
        f"{os.sep}site-packages{os.sep}" in path
        or f"{os.sep}dist-packages{os.sep}" in path
        or path.startswith(_library_folders())
    )


def _get_code(original: Any, loader: SourceFileLoader, name: str) -> CodeType | None:
    code = original(loader, name)
    if code is not None and not is_library_file(path := os.fspath(loader.path)):
        loaded[name] = Source(code, path, working_directory())
        texts.pop(path, None)  # It may be a reload.
        text_of(path)
        for listener in on_load:
            listener(name)
    return code


def start_recording() -> None:
    _patches.wrap(SourceFileLoader, "get_code", _get_code)
    if script := getattr(sys.modules.get("__main__"), "__file__", None) or sys.argv[0]:
        text_of(script)
    for name, module in list(sys.modules.items()):
        loader = vars(module).get("__loader__") if type(module) is type(sys) else None
        if type(loader) is not SourceFileLoader or name == "__main__" or name in loaded:
            continue
        if loader.name == name and not is_library_file(os.fspath(loader.path)):
            # Imported before crossload was: today's file is the best witness there is.
            with contextlib.suppress(OSError, SyntaxError, ValueError):
                loader.get_code(name)
