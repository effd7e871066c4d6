"""Environment variables that native libraries and child processes see, but `os.environ` does not.

Launchers choose their ranks' thread counts only if the user has set none, and scripts ask too. To
them, crossload's caps must not look like the user's choice.
"""

import contextlib
import os
from collections.abc import Iterator

OURS = "CROSSLOAD_CAPPED"  # Lists them, so that a child process can tell them from the user's.
_hidden: dict[str, str] = {}


def hide(values: dict[str, str]) -> None:
    for name, value in values.items():
        os.putenv(name, value)
    _hidden.update(values)


def listed_in(environment: "os._Environ[str] | dict[str, str]") -> dict[str, str]:
    pairs = (pair.partition("=") for pair in environment.get(OURS, "").split())
    return {name: value for name, _, value in pairs}


def hide_inherited() -> None:
    names = [name for name, value in listed_in(os.environ).items() if os.environ.get(name) == value]
    hide({name: os.environ.pop(name) for name in (*names, OURS) if name in os.environ})


def everything() -> dict[str, str]:
    """What the script has assigned since takes precedence."""
    return {**_hidden, **os.environ}


@contextlib.contextmanager
def passed_on(values: dict[str, str]) -> Iterator[None]:
    """To the processes that are started meanwhile with this one's environment."""
    for name, value in values.items():
        os.putenv(name, value)
    try:
        yield
    finally:
        before = everything()
        for name in values:
            os.putenv(name, before[name]) if name in before else os.unsetenv(name)
