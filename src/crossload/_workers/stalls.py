"""Notice a worker that has made no progress for a long time, and say where it is."""

import time
from collections.abc import Callable

from .._notices import announce
from . import blackbox
from .worker import Worker

STALL_SECONDS = 60.0
_ANSWER_SECONDS = 0.2


class StallWatch:
    def __init__(self) -> None:
        self._quiet: dict[Worker, tuple[blackbox.Progress, float]] = {}
        self._next_round = 0.0

    def is_round_due(self) -> bool:
        now = time.monotonic()
        if now < self._next_round:
            return False
        self._next_round = now + min(1.0, STALL_SECONDS / 4)
        return True

    def heard_from(self, worker: Worker) -> None:
        self._quiet.pop(worker, None)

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
