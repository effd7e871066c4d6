"""The last resort: seats in the parent itself, when not even one process can be started.

A task is done as soon as it is sent, so the seats only ever run on the thread that sends.
"""

import pickle
import threading
from collections.abc import Callable, Sequence
from typing import Any

from .._shipping.pickler import MessagePickler
from .seats import Job, Rotation, Seat


class InlineHost:
    is_forked = is_separate = False

    def __init__(
        self,
        jobs: Sequence[Job],
        deliver: Callable[[int, Any], None],
        finish: Callable[[int], None],
        fail: Callable[[BaseException], None],
    ) -> None:
        self.is_stopped = False
        self._deliver, self._finish, self.fail = deliver, finish, fail
        self._seats = {index: Seat(index, job, self) for index, job in enumerate(jobs)}
        self._rotation = Rotation(list(self._seats.values()))
        self._thread = threading.get_ident()
        for index in range(len(jobs)):
            self._take_turn(index)

    def _take_turn(self, index: int) -> None:
        if not self._rotation.take_turn(self._seats[index]):
            del self._seats[index]
            self._finish(index)

    def send(self, index: int, body: bytes) -> None:
        if index not in self._seats:
            return
        if self.is_stopped and threading.get_ident() != self._thread:
            self._finish(index)  # A collector on another thread is shutting the job down.
            return
        self._seats[index].tasks.append(body)
        self._take_turn(index)

    def await_task(self, seat: Seat, timeout: float | None) -> None:
        self._rotation.pause()

    def deliver(self, seat: Seat, result: Any) -> None:
        # A copy, as from a process: the dataset may reuse its buffers for the next batch.
        self._deliver(seat.index, pickle.loads(MessagePickler().dumps(result)))

    def begin(self, seat: Seat) -> None:
        """Nobody would be left to read a black box."""

    def checkpoint(self, seat: Seat, states: bytes) -> None:
        """Nothing here is ever replayed."""

    def lend(self, size: int) -> None:
        """There are no slabs."""

    def follow(self, samples: list[Any]) -> list[Any]:
        return samples

    def close(self) -> None:
        self._rotation.close()
