"""Announce each repair in one line, once, through the `crossload` logger."""

from collections.abc import Callable

from . import _options

_announced: set[str] = set()
_relay: Callable[[str, str], None] | None = None


def announce(topic: str, message: str) -> None:
    """Log `message`, unless this process has already spoken on `topic`."""
    if topic in _announced:
        return
    _announced.add(topic)
    if _relay is not None:
        _relay(topic, message)
    elif not _options.current().quiet:
        import logging  # Deferred: most interpreters never announce anything.

        logging.getLogger("crossload").warning("crossload: %s", message)


def relay_to(relay: Callable[[str, str], None] | None) -> None:
    """In a worker: let the parent speak, so that eight workers make one line."""
    global _relay
    _relay = relay
