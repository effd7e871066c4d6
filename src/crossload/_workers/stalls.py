"""Notice a worker that has made no progress for a long time, and say where it is."""

import sys
import time
from collections.abc import Callable

from .._notices import announce
from . import blackbox, hazards
from .worker import Worker

STALL_SECONDS = 60.0
_ANSWER_SECONDS = 0.2


class StallWatch:
    def __init__(self) -> None:
        self._quiet: dict[Worker, tuple[blackbox.Progress, float]] = {}
        self._stuck: set[Worker] = set()
        self._next_round = 0.0

    def is_round_due(self) -> bool:
        now = time.monotonic()
        if now < self._next_round:
            return False
        self._next_round = now + min(1.0, STALL_SECONDS / 4)
        return True

    def heard_from(self, worker: Worker) -> None:
        self._quiet.pop(worker, None)
        self._stuck.discard(worker)

    def is_deadlocked(self, worker: Worker) -> bool:
        """Twice in a row, since its threads are not all looked at in the same instant."""
        was_stuck = worker in self._stuck
        is_stuck = sys.platform == "linux" and hazards.is_deadlocked(worker.child.pid)
        (self._stuck.add if is_stuck else self._stuck.discard)(worker)
        return was_stuck and is_stuck

    def inspect(self, worker: Worker, whereabouts: Callable[[Worker], tuple[str, str]]) -> None:
        progress, now = worker.box.progress(), time.monotonic()
        last, since = self._quiet.get(worker, (None, now))
        if progress != last or progress.activity == blackbox.WAITING:
            self._quiet[worker] = (progress, now)
        elif now - since >= STALL_SECONDS:
            self._quiet[worker] = (progress, float("inf"))  # Once for each stall.
            worker.child.request_stack()
            time.sleep(_ANSWER_SECONDS)
            who, doing = whereabouts(worker)
            announce(
                f"stall {worker.child.pid} {progress}",
                f"{who} has been {doing} for {now - since:.0f} s; still waiting. "
                f"It is at:\n{worker.box.new_stacks() or '(it did not answer)'}",
            )
