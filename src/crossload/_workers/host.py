"""A worker process at work: it seats its share of a job, and runs it to the end."""

import collections
import ctypes
import os
import queue
import sys
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

from .. import _extensions, _notices
from .._errors import WorkerDiedError
from .._shipping import remote, standins
from .._shipping.pickler import MessagePickler
from .._transport import protocol
from .._transport.channel import Channel
from . import blackbox, output, seats
from .seats import Job, Rotation, Seat

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_WORTH_KEEPING = 1 << 20


class Host:
    is_separate = True

    def __init__(self, channel: Channel, notes: memoryview, *, forked: bool) -> None:
        self.is_stopped, self.is_forked = False, forked
        self._channel, self._notes = channel, notes
        self._seats: dict[int, Seat] = {}
        self._arrivals: collections.deque[Seat] = collections.deque()
        self._rotation: Rotation | None = None
        self._pid = os.getpid()

    def run(self, jobs: Sequence[Job], held_back: dict[int, int]) -> None:
        self._seats = {i: Seat(i, jobs[i], self, count) for i, count in held_back.items()}
        _extensions.load()
        standins.on_use = self.fail
        try:
            if len(self._seats) > 1:
                self._rotation = Rotation(list(self._seats.values()))
            self._channel.link.send(protocol.STARTED)
            self._notes[blackbox.ACTIVITY] = blackbox.WORKING
            if self._rotation:
                self._rotate(self._rotation)
            else:
                (seat,) = self._seats.values()
                self._notes[blackbox.SEAT], standins.roots = seat.index, seat.job.roots
                seat.run()
                self._channel.link.send(protocol.FINISHED, b"%d" % seat.index)
        except EOFError:
            os._exit(1)  # The parent is gone.
        except BaseException as error:
            text = "".join(traceback.format_exception(error)).rstrip()
            self.fail(WorkerDiedError(f"worker process {os.getpid()} stopped early:\n{text}"))
        finally:
            standins.on_use, standins.roots = None, {}
            if self._rotation:
                self._rotation.close()
            self._seats.clear()
            self._arrivals.clear()
            output.flush()
            self._notes[blackbox.ACTIVITY] = blackbox.WAITING

    def _rotate(self, rotation: Rotation) -> None:
        self._arrivals.extend(self._seats.values())  # Each first runs up to its first request.
        while self._seats:
            self._take_in(None if not self._arrivals else 0)
            if self._arrivals and (seat := self._arrivals.popleft()).index in self._seats:
                self._notes[blackbox.SEAT], self._notes[blackbox.ACTIVITY] = (
                    seat.index,
                    blackbox.WORKING,
                )
                if not rotation.take_turn(seat):
                    del self._seats[seat.index]
                    self._channel.link.send(protocol.FINISHED, b"%d" % seat.index)

    def _take_in(self, timeout: float | None) -> None:
        self._channel.pump(0)
        frames = self._channel.frames
        if not frames and timeout != 0:
            self._notes[blackbox.ACTIVITY] = blackbox.WAITING
            output.flush()
            self._channel.pump(timeout)
            if not frames and timeout:  # Nothing for seconds: the script is doing something else.
                self._channel.slabs.trim()
                return_freed_memory()
        while frames:
            kind, payload, _ = frames.popleft()
            if kind == protocol.STOP:
                self.is_stopped = True
                continue
            index, releases, body = protocol.split(payload, protocol.RELEASE)
            self._channel.slabs.release(releases)
            if seat := self._seats.get(index):
                seat.tasks.append(body)
                if self._rotation:
                    self._arrivals.append(seat)

    def await_task(self, seat: Seat, timeout: float | None) -> None:
        if self._rotation:
            self._rotation.pause()
            return
        self._take_in(0 if seat.tasks else timeout)  # A stop may have overtaken waiting tasks.
        while timeout is None and not seat.tasks:
            self._take_in(None)
        if not seat.tasks:
            raise queue.Empty

    def begin(self, seat: Seat) -> None:
        notes = self._notes
        notes[blackbox.TASK], notes[blackbox.SAMPLE], notes[blackbox.ACTIVITY] = (
            seat.taken,
            0,
            blackbox.WORKING,
        )

    def follow(self, samples: list[Any]) -> list[Any]:
        followed = _Followed(samples)
        followed.notes = self._notes
        return followed

    def deliver(self, seat: Seat, result: Any) -> None:
        if self._channel.send_result(seat.index, result) >= _WORTH_KEEPING:
            _keep_freed_memory()

    def checkpoint(self, seat: Seat, states: bytes) -> None:
        self._channel.link.send(
            protocol.CHECKPOINT, protocol.join(seat.index, protocol.PLACE, (), states)
        )

    def lend(self, size: int) -> Any:
        return self._channel.slabs.lend(size) if os.getpid() == self._pid else None

    def fail(self, error: BaseException) -> None:
        if os.getpid() == self._pid:
            self._channel.link.send(protocol.FAILED, MessagePickler().dumps(error))


class _Followed(list[Any]):
    """Notes which sample is being loaded, so that a crash or a stall can name it."""

    notes: memoryview

    def __iter__(self) -> Iterator[Any]:
        notes = self.notes
        for notes[blackbox.SAMPLE], sample in enumerate(list.__iter__(self), 1):
            yield sample
        notes[blackbox.SAMPLE] = 0


_memory_is_kept = False


def _keep_freed_memory() -> None:
    """glibc returns each large block to the system, so every batch would fault its pages anew."""
    global _memory_is_kept
    if not _memory_is_kept and sys.platform == "linux":
        _memory_is_kept = True
        if tune := getattr(ctypes.CDLL(None), "mallopt", None):
            tune(_M_MMAP_MAX, 0)
            tune(_M_TRIM_THRESHOLD, 512 << 20)


def return_freed_memory() -> None:
    if _memory_is_kept and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def report_to(channel: Channel) -> None:
    """Make `channel` this process's way to its parent. Processes forked from here have none."""

    def disconnect() -> None:
        channel.link.close()
        remote.parent = seats.current = None
        _notices.relay_to(None)

    remote.parent = channel
    _notices.relay_to(lambda topic, message: channel.tell(_notices.announce, topic, message))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=disconnect)
