"""This process's worker processes. They end with it, and a forked child has none."""

import atexit
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any


class Children:
    def __init__(self) -> None:
        self.everyone: weakref.WeakSet[Any] = weakref.WeakSet()
        self.idle: list[Any] = []
        self.winding_down: list[threading.Thread] = []  # Each sees one stopped job's workers out.
        # By group. Held from here: in a cycle, the collector would close their descriptors first.
        self.at_work: dict[int, dict[Any, Any]] = {}
        self.are_watched = False  # The script looks at them, so none may end before its time.
        self.are_refused: Callable[[], bool] = lambda: False
        atexit.register(self._end_all)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._abandon_all)

    def _abandon_all(self) -> None:
        for process in list(self.everyone):
            process.abandon()
        self.idle.clear()
        self.winding_down.clear()

    def await_stopped_jobs(self) -> None:
        """Their workers are about to be free, and their effects should precede the next job's."""
        while self.winding_down:
            self.winding_down.pop().join()

    def end_idle(self) -> None:
        self.await_stopped_jobs()
        while self.idle:
            self.idle.pop().end()

    def _end_all(self) -> None:
        bound = [process for process in list(self.everyone) if not process.is_process]
        for process in bound:
            process.child.kill()
        for process in bound:
            process.child.wait(1)


children = Children()
