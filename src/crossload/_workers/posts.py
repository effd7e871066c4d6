"""The parent's record of one seat: enough to repeat its work in another process."""

import pickle
import time
from typing import Any

from .._shipping.pickler import MessagePickler
from .._shipping.registry import Call
from .seats import Checkpoint
from .worker import Worker

LONG_HISTORY_SECONDS = 60.0  # Beyond this, a persistent worker is replayed from its last epoch.
_LONG_HISTORY_TASKS = 20_000
_LONG_RUN = 500  # Consecutive indices, which the history then keeps as a range.


def encode(task: Any) -> bytes:
    """Most tasks are a number and a list of numbers, which need none of the reducers."""
    indices = task[-1] if type(task) is tuple else None
    if type(indices) is list and set(map(type, indices)) == {int}:
        if len(indices) > _LONG_RUN and indices[-1] - indices[0] == len(indices) - 1:
            if indices == list(run := range(indices[0], indices[-1] + 1)):
                return MessagePickler().dumps((*task[:-1], Call(list, run)))
        return pickle.dumps(task, pickle.HIGHEST_PROTOCOL)
    return MessagePickler().dumps(task)


class Post:
    def __init__(self) -> None:
        self.worker: Worker | None = None
        self.history: list[bytes] = []  # Its tasks.
        self.delivered = 0  # Results of the tasks in the history.
        self.deaths = 0  # Since its last result.
        self.is_finished = False
        self._forgotten = 0  # Tasks that its process took and that are no longer in the history.
        self._checkpoint_at: int | None = None
        self._since = time.monotonic()

    def move_to(self, worker: Worker) -> None:
        self.worker, self._forgotten = worker, 0

    def task(self, number: int) -> Any:
        """The one that its process took as that number, from 1, if it is still known."""
        position = number - 1 - self._forgotten
        return pickle.loads(self.history[position]) if 0 <= position < len(self.history) else None

    def begin_checkpoint(self) -> bool:
        """Whether the history has grown long enough to ask for one, which is then the next task."""
        is_old = time.monotonic() - self._since > LONG_HISTORY_SECONDS
        if self._checkpoint_at is None and (is_old or len(self.history) > _LONG_HISTORY_TASKS):
            self._checkpoint_at = len(self.history)
            return True
        return False

    def end_checkpoint(self, states: bytes) -> None:
        """Restoring these generator states now stands for everything that came before."""
        assert self._checkpoint_at is not None
        self.history[: self._checkpoint_at + 1] = [encode(Checkpoint(states))]
        self._forgotten += self._checkpoint_at
        self._checkpoint_at, self.delivered, self._since = None, 0, time.monotonic()
