"""Announce each repair in one line, once, through the `crossload` logger."""

from collections.abc import Callable

from . import _options


class Notices:
    """One for the process. A forked child does not repeat what its parent has said."""

    def __init__(self) -> None:
        self._topics: set[str] = set()
        # Set in a worker: the parent speaks for it, so that eight workers make one line.
        self.relay: Callable[[str, str], None] | None = None

    def announce(self, topic: str, message: str) -> None:
        if topic in self._topics:
            return
        self._topics.add(topic)
        if self.relay is not None:
            self.relay(topic, message)
        elif not _options.current().quiet:
            import logging  # Deferred: most interpreters never announce anything.

            logging.getLogger("crossload").warning("crossload: %s", message)


notices = Notices()


def announce(topic: str, message: str) -> None:
    """Log `message`, unless this process has already spoken on `topic`."""
    notices.announce(topic, message)
