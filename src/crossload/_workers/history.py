"""The parent's record of one worker: enough to repeat its work in another process."""

import pickle
from typing import Any

from .._pickling.pickler import MessagePickler
from .._pickling.registry import Call
from .._processes.worker_process import WorkerProcess
from .worker import Checkpoint

_MOST_HISTORY_BYTES, _BYTES_OF_AN_OBJECT = 16 << 20, 41
_RECENT = 32  # Tasks, so that a crash can still name its sample.
_TOO_LONG = "the list of its tasks has grown too long to keep"
_BUILT_UP = "it may have built up state in earlier epochs that a new one would not have"
_BETWEEN_EPOCHS = "it had not said what state it built up in the last epoch"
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


class TaskHistory:
    def __init__(self, not_replayable: str) -> None:
        self.process: WorkerProcess | None = None
        self.tasks: list[bytes] = []  # Its tasks. Only the last few, once there can be no replay.
        self.delivered = 0  # Results of the tasks in the history.
        self.deaths = 0  # Since its last result.
        self.answers = 0  # All of its results.
        self.is_finished = False
        self.is_dormant = False  # It may be started later, and counts as finished until then.
        self.not_replayable = not_replayable  # Why, if so.
        self._forgotten = 0  # Tasks that its process took and that are no longer in the history.
        self._checkpoint_at: int | None = None
        self._bytes = 0

    @property
    def can_start_over(self) -> bool:
        """Whether a new process could be given all that the old one was, before any result."""
        return not self._forgotten and not self.delivered

    def doubt(self) -> str:
        return self.not_replayable or (_BETWEEN_EPOCHS if self._checkpoint_at is not None else "")

    def move_to(self, process: WorkerProcess) -> None:
        self.process, self._forgotten = process, 0

    def record(self, body: bytes) -> None:
        self.tasks.append(body)
        self._bytes += len(body) + _BYTES_OF_AN_OBJECT
        if self._bytes > _MOST_HISTORY_BYTES:
            self.not_replayable = self.not_replayable or _TOO_LONG
        if self.not_replayable and self.delivered and len(self.tasks) > 2 * _RECENT:
            del self.tasks[:_RECENT]
            self._forgotten += _RECENT
            self._checkpoint_at = None

    def task(self, number: int) -> Any:
        """The one that its process took as that number, from 1, if it is still known."""
        position = number - 1 - self._forgotten
        return pickle.loads(self.tasks[position]) if 0 <= position < len(self.tasks) else None

    def begin_checkpoint(self) -> bool:
        """Whether to ask for one, which is then the next task."""
        if self.not_replayable not in ("", _TOO_LONG) or self._checkpoint_at is not None:
            return False
        self._checkpoint_at = len(self.tasks)
        self.not_replayable, self._bytes = "", 0
        return True

    def end_checkpoint(self, states: bytes) -> None:
        """Taking on this state now stands for everything that came before."""
        if self._checkpoint_at is not None:
            self.tasks[: self._checkpoint_at + 1] = [encode(Checkpoint(states))]
            self._forgotten += self._checkpoint_at
        self._checkpoint_at, self.delivered = None, 0
        if not states:
            self.not_replayable = _BUILT_UP
