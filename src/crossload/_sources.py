"""Tell the user's files from libraries, and remember the code that was loaded from them.

Workers run the remembered code, so editing a file during a run changes nothing, as with fork.
"""

import contextlib
import functools
import os
import site
import sys
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any, NamedTuple

from . import _patches


class Source(NamedTuple):
    code: CodeType
    path: str
    cwd: str  # Top-level statements may open relative paths.


loaded: dict[str, Source] = {}


def _holds_installed_packages(folder: str) -> bool:
    """As `pip install --target` leaves it. A project's own folder has no such records."""
    try:
        names = os.listdir(folder)
    except (OSError, TypeError):
        return False
    return sum(name.endswith(".dist-info") for name in names) > 1 and not os.path.samefile(
        folder, "."
    )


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
        with contextlib.suppress(OSError):  # The working directory may be gone.
            loaded[name] = Source(code, path, os.getcwd())
    return code


def start_recording() -> None:
    _patches.wrap(SourceFileLoader, "get_code", _get_code)
    for name, module in list(sys.modules.items()):
        loader = vars(module).get("__loader__") if type(module) is type(sys) else None
        if type(loader) is not SourceFileLoader or name == "__main__" or name in loaded:
            continue
        if loader.name == name and not is_library_file(os.fspath(loader.path)):
            # Imported before crossload was: today's file is the best witness there is.
            with contextlib.suppress(OSError, SyntaxError, ValueError):
                loader.get_code(name)
