"""The parent's handle on one worker process, and what it does for that worker in any job."""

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

_TRACKERS = ("multiprocessing.resource_tracker", "multiprocess.resource_tracker")
everyone: "weakref.WeakSet[Worker]" = weakref.WeakSet()


class Order(NamedTuple):
    """A JOB frame. Its handles are the parcel's, then the trackers'."""

    seats: dict[int, int]  # Each logical worker here, and how many of its results to hold back.
    name: str = ""
    label: Label | None = None  # None: the worker was forked, and has the job already.
    imports: list[str] = []  # noqa: RUF012
    tables: dict[str, bytes] = {}  # noqa: RUF012
    trackers: list[str] = []  # noqa: RUF012
    forwarded: tuple[str, ...] = ()


class Worker:
    def __init__(
        self,
        child: _os.Child,
        link: _os.Link,
        box: BlackBox,
        *,
        fresh: bool,
        is_process: bool = False,
    ) -> None:
        self.child, self.link, self.box, self.is_fresh = child, link, box, fresh
        self.slabs = slabs.SlabReader()
        self.knowledge = interpreter.Knowledge()
        self.is_process = is_process  # It is one `multiprocessing.Process`, and ends with that.
        self.is_warm = False  # It has done a job before.
        self._answers: list[Any] = []
        self._is_prepared = False
        everyone.add(self)

    def prepare(
        self,
        modules: interpreter.Modules,
        environment: dict[str, str],
        *,
        imports: bool = True,
        bound: bool = True,
    ) -> None:
        """Let a fresh worker import while the parent packs. A `bound` one dies with the parent."""
        outline = interpreter.outline(modules, self.knowledge, with_imports=imports)
        box = [] if self._is_prepared else [_os.handle_of(self.box.fd)]
        self._is_prepared = True
        self._answers.clear()
        try:
            protocol.post(
                self.link, protocol.PREPARE, (outline._replace(environment=environment), bound), box
            )
        finally:
            for handle in box:
                _os.close_handle(handle)

    def assign(self, packed: packing.Packed, seats: dict[int, int], name: str = "") -> None:
        with packing.lock:
            known = self.knowledge.tables
            tables = {m: t for m, t in packing.libraries.tables.items() if known.get(m) != t}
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
            packed.parcel.label,
            imports,
            tables,
            list(trackers),
            output.streams_to_forward(),
        )
        protocol.post(self.link, protocol.JOB, order, [*packed.parcel.handles, *trackers.values()])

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
            parcel = function(*arguments)
        except Exception as error:
            protocol.post(self.link, protocol.REPLY, f"fetching from the parent raised {error!r}")
            return
        self._answers.append(parcel)
        label, handles = (parcel.label, parcel.handles) if parcel else (None, [])
        protocol.post(self.link, protocol.REPLY, label, handles)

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
