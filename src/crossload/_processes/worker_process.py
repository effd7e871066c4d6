"""The parent's handle on one worker process, and what it does for that worker in any job."""

import functools
import pickle
import sys
from typing import Any, NamedTuple

from .. import _os
from .._parcels.parcel import Label
from .._parcels.sending import sending
from .._parent_state import interpreter, packing
from .._transport import protocol, slabs
from .._transport.channel import SLAB_NOTICE
from . import output
from .children import children
from .methods import Method
from .progress import ProgressFile

_TRACKERS = ("multiprocessing.resource_tracker", "multiprocess.resource_tracker")


class Order(NamedTuple):
    """A JOB frame. Its handles are the parcel's, then the trackers'."""

    workers: dict[int, int]  # Each worker here, and how many of its results to hold back.
    name: str = ""
    identity: tuple[int, ...] = ()
    label: Label | None = None  # None: the worker was forked, and has the job already.
    imports: list[str] = []  # noqa: RUF012
    tables: dict[str, bytes] = {}  # noqa: RUF012
    trackers: list[str] = []  # noqa: RUF012
    forwarded: tuple[str, ...] = ()


def _send_releases(link: _os.Link, releases: list[slabs.Release]) -> None:
    link.send(
        protocol.TASK, protocol.pack_frame(protocol.NO_WORKER, protocol.RELEASE, releases, b"")
    )


class WorkerProcess:
    def __init__(
        self,
        child: _os.Child,
        link: _os.Link,
        progress_file: ProgressFile,
        method: Method,
        *,
        is_process: bool = False,
    ) -> None:
        self.child, self.link, self.progress_file, self.method = child, link, progress_file, method
        self.is_fresh = method is not Method.FORK
        self.slabs = slabs.SlabReader(functools.partial(_send_releases, link))
        self.already_sent = interpreter.AlreadySent()
        self.is_process = is_process  # It is one `multiprocessing.Process`, and ends with that.
        self.is_warm = False  # It has done a job before.
        self.inherited: list[Any] = []  # From this process, as it was launched.
        self.has_order = False  # It was forked knowing its share.
        self.has_been_idle = False  # It leaves by itself when that lasts.
        self._answers: list[Any] = []
        self.is_prepared = False
        self.environment: dict[str, str] = {}  # That of its last job.
        children.everyone.add(self)

    def prepare(self, *, imports: bool = True, bound: bool = True) -> None:
        """Let a fresh worker import while the parent packs. A `bound` one dies with the parent."""
        setup = interpreter.describe(self.already_sent, self.method.own_name, with_imports=imports)
        self.environment = setup.environment
        progress_file = [] if self.is_prepared else [_os.handle_of(self.progress_file.fd)]
        self.is_prepared = True
        self._answers.clear()
        try:
            protocol.send_value(self.link, protocol.PREPARE, (setup, bound), progress_file)
        finally:
            for handle in progress_file:
                _os.close_handle(handle)

    def assign(
        self, packed: packing.Packed, workers: dict[int, int], name: str, identity: tuple[int, ...]
    ) -> None:
        with sending.lock:
            known, early = self.already_sent.tables, packing.changes.early_tables
            tables = {} if packed.is_own else {m: t for m, t in early.items() if m not in known}
            known.update(tables)
        # Workers must report to the parent's tracker: their own would unlink what they had used.
        trackers = {
            tracker: fd
            for tracker in _TRACKERS
            if (module := sys.modules.get(tracker))
            and (fd := module._resource_tracker._fd) is not None
        }
        imports = self.already_sent.unsent(packed.imports)
        order = Order(
            workers,
            name,
            identity,
            packed.parcels[0].label,
            imports,
            tables,
            list(trackers),
            output.streams_to_forward(),
        )
        handles = [*packed.parcels[0].handles, *trackers.values()]
        protocol.send_value(self.link, protocol.JOB, order, handles)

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
            protocol.send_value(
                self.link, protocol.REPLY, f"fetching from the parent raised {error!r}"
            )
            return
        self._answers += parcels
        labels = [(parcel.label, len(parcel.handles)) for parcel in parcels]
        handles = [handle for parcel in parcels for handle in parcel.handles]
        protocol.send_value(self.link, protocol.REPLY, labels, handles)

    def end(self, grace: float = 0) -> None:
        """Make sure that the process is gone, and let go of everything that was held for it."""
        if self not in children.everyone:
            return
        if self.child.wait(grace) is None:
            self.child.kill()
        self.child.wait(5)
        self.abandon()

    def abandon(self) -> None:
        children.everyone.discard(self)
        self._answers.clear()
        self.slabs.close()
        self.link.close()
        self.child.close()
        self.progress_file.close()
