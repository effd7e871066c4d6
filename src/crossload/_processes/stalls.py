"""Notice a worker that has made no progress for a long time, and say where it is."""

import sys
import time
from collections.abc import Callable

from .._notices import announce
from . import hazards
from .progress import WAITING, Progress
from .worker_process import WorkerProcess

STALL_SECONDS = 60.0
_ANSWER_SECONDS = 0.2


class StallWatch:
    def __init__(self) -> None:
        self._quiet: dict[WorkerProcess, tuple[Progress, float]] = {}
        self._stuck: set[WorkerProcess] = set()
        self._next_round = 0.0

    def is_round_due(self) -> bool:
        now = time.monotonic()
        if now < self._next_round:
            return False
        self._next_round = now + min(1.0, STALL_SECONDS / 4)
        return True

    def heard_from(self, process: WorkerProcess) -> None:
        self._quiet.pop(process, None)
        self._stuck.discard(process)

    def is_deadlocked(self, process: WorkerProcess) -> bool:
        """Twice in a row, since its threads are not all looked at in the same instant."""
        was_stuck = process in self._stuck
        is_stuck = sys.platform == "linux" and hazards.is_deadlocked(process.child.pid)
        (self._stuck.add if is_stuck else self._stuck.discard)(process)
        return was_stuck and is_stuck

    def inspect(self, process: WorkerProcess, whereabouts: Callable[[], tuple[str, str]]) -> None:
        progress, now = process.progress_file.progress(), time.monotonic()
        last, since = self._quiet.get(process, (None, now))
        if progress != last or progress.activity == WAITING:
            self._quiet[process] = (progress, now)
        elif now - since >= STALL_SECONDS:
            self._quiet[process] = (progress, float("inf"))  # Once for each stall.
            process.child.request_stack()
            time.sleep(_ANSWER_SECONDS)
            who, doing = whereabouts()
            announce(
                f"stall {process.child.pid} {progress}",
                f"{who} has been {doing} for {now - since:.0f} s; still waiting. "
                f"It is at:\n{process.progress_file.new_stacks() or '(it did not answer)'}",
            )
