"""The parent's handle on one worker process, and what it does for that worker in any job."""

import functools
import os
import pickle
import sys
import weakref
from typing import Any, NamedTuple

from .. import _os
from .._mirror import interpreter, packing
from .._shipping.parcel import Label
from .._transport import protocol, slabs
from .._transport.channel import SLAB_NOTICE
from . import output
from .blackbox import BlackBox
from .methods import Method

_TRACKERS = ("multiprocessing.resource_tracker", "multiprocess.resource_tracker")
everyone: "weakref.WeakSet[Worker]" = weakref.WeakSet()


class Order(NamedTuple):
    """A JOB frame. Its handles are the parcel's, then the trackers'."""

    seats: dict[int, int]  # Each logical worker here, and how many of its results to hold back.
    name: str = ""
    identity: tuple[int, ...] = ()
    label: Label | None = None  # None: the worker was forked, and has the job already.
    imports: list[str] = []  # noqa: RUF012
    tables: dict[str, bytes] = {}  # noqa: RUF012
    trackers: list[str] = []  # noqa: RUF012
    forwarded: tuple[str, ...] = ()


def _send_releases(link: _os.Link, releases: list[slabs.Release]) -> None:
    link.send(protocol.TASK, protocol.join(protocol.NO_SEAT, protocol.RELEASE, releases, b""))


class Worker:
    def __init__(
        self,
        child: _os.Child,
        link: _os.Link,
        box: BlackBox,
        method: Method,
        *,
        is_process: bool = False,
    ) -> None:
        self.child, self.link, self.box, self.method = child, link, box, method
        self.is_fresh = method is not Method.FORK
        self.slabs = slabs.SlabReader(functools.partial(_send_releases, link))
        self.knowledge = interpreter.Knowledge()
        self.is_process = is_process  # It is one `multiprocessing.Process`, and ends with that.
        self.is_warm = False  # It has done a job before.
        self._answers: list[Any] = []
        self._is_prepared = False
        self.environment: dict[str, str] = {}  # That of its last job.
        everyone.add(self)

    def prepare(self, *, imports: bool = True, bound: bool = True) -> None:
        """Let a fresh worker import while the parent packs. A `bound` one dies with the parent."""
        outline = interpreter.outline(self.knowledge, self.method.own_name, with_imports=imports)
        self.environment = outline.environment
        box = [] if self._is_prepared else [_os.handle_of(self.box.fd)]
        self._is_prepared = True
        self._answers.clear()
        try:
            protocol.post(self.link, protocol.PREPARE, (outline, bound), box)
        finally:
            for handle in box:
                _os.close_handle(handle)

    def assign(
        self, packed: packing.Packed, seats: dict[int, int], name: str, identity: tuple[int, ...]
    ) -> None:
        with packing.lock:
            known, early = self.knowledge.tables, packing.changes.early_tables
            tables = {} if packed.is_own else {m: t for m, t in early.items() if m not in known}
            known.update(tables)
        # Workers must report to the parent's tracker: their own would unlink what they had used.
        trackers = {
            tracker: fd
            for tracker in _TRACKERS
            if (module := sys.modules.get(tracker))
            and (fd := module._resource_tracker._fd) is not None
        }
        imports = self.knowledge.unsent(packed.imports)
        order = Order(
            seats,
            name,
            identity,
            packed.parcels[0].label,
            imports,
            tables,
            list(trackers),
            output.streams_to_forward(),
        )
        handles = [*packed.parcels[0].handles, *trackers.values()]
        protocol.post(self.link, protocol.JOB, order, handles)

    def serve(self, frame: _os.Frame) -> None:
        """Handle a frame that is about the worker rather than its job."""
        if frame.kind == protocol.SLAB:
            number, size = SLAB_NOTICE.unpack(frame.payload)
            self.slabs.learn(number, size, frame.handles[0])
        elif frame.kind == protocol.RETRACT:
            self.slabs.forget(SLAB_NOTICE.unpack(frame.payload)[0])
        elif frame.kind == protocol.TELL:
            function, arguments = pickle.loads(frame.payload)
            function(*arguments)
        elif frame.kind == protocol.ASK:
            self._answer(frame.payload)

    def _answer(self, question: bytes) -> None:
        try:
            function, arguments = pickle.loads(question)
            parcels = function(*arguments)
        except Exception as error:
            protocol.post(self.link, protocol.REPLY, f"fetching from the parent raised {error!r}")
            return
        self._answers += parcels
        labels = [(parcel.label, len(parcel.handles)) for parcel in parcels]
        handles = [handle for parcel in parcels for handle in parcel.handles]
        protocol.post(self.link, protocol.REPLY, labels, handles)

    def end(self, grace: float = 0) -> None:
        """Make sure that the process is gone, and let go of everything that was held for it."""
        if self not in everyone:
            return
        if self.child.wait(grace) is None:
            self.child.kill()
        self.child.wait(5)
        self.abandon()

    def abandon(self) -> None:
        everyone.discard(self)
        self._answers.clear()
        self.slabs.close()
        self.link.close()
        self.child.close()
        self.box.close()


def _abandon_inherited() -> None:
    for worker in list(everyone):
        worker.abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_inherited)
