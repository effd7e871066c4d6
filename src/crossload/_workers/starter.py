"""Get processes for a job: as many as it has workers, or as many as fit."""

import contextlib
import errno
import multiprocessing
from collections.abc import Sequence
from typing import Any

from .._library_state import baseline
from .._machine import budget as budgets
from .._machine.limits import Limit
from .._notices import announce
from .._parent_state import packing
from .._processes import idle
from .._processes.children import children
from .._processes.methods import Method
from .._processes.replay import JobState
from .._processes.worker_process import Order, WorkerProcess
from .._transport import protocol
from .worker import Job

_OUT_OF_ROOM = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
_DESCRIPTORS_EACH = 4


class ProcessStarter:
    def __init__(self, jobs: Sequence[Job], method: Method, *, may_replay: bool) -> None:
        """`may_replay`: a worker may be replaced after the script has gone on with other things."""
        self._jobs, self.method = jobs, method
        self._packed: packing.Packed | None = None
        self._threads: int | None = None
        self._has_read_limits = False
        self._state = JobState(jobs[0].roots) if may_replay else None
        self._spare: WorkerProcess | None = None
        self.has_given_up_fork = False

    @property
    def shared_state(self) -> str | None:
        return self._state.shared if self._state else None

    def doubt(self) -> str:
        """Why a new process might not start from what the first ones did."""
        if self.method is not Method.FORK or self._state is None or self._spare:
            return ""
        if not self._state.is_complete:
            return "the script may have changed its data since the epoch began"
        return "the script has changed its data" if self._state.have_buffers_changed() else ""

    def has_job_changed(self) -> bool:
        return self._state is not None and self._state.has_changed()

    def close(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            spare.end()

    def let_go_of_handles(self) -> None:
        """Once no further process will be given the parcel."""
        if self._packed:
            self._packed.parcels[0].close_attached()

    def start(self, noun: str, wanted: int) -> list[WorkerProcess]:
        """Processes, not yet assigned any workers. There may be none at all."""
        idle.refuse_at_top_level()
        children.await_stopped_jobs()
        if self.method is not Method.FORK and idle.warm_count() >= wanted:
            if started := self._take_warm(wanted):
                return started
        budget = budgets.current()
        room = self._room(wanted, budget)
        is_ample = room.amount == wanted and not budget.is_short_of_tasks
        if self.method is Method.FORK and is_ample:
            if started := self._fork_one_each(wanted):
                return started
        started = []
        if self.method is Method.FORK and 0 < room.amount < wanted:
            baseline.libraries.start()  # Once here, rather than in each that shares.
        try:
            self._add(room.amount, started)
        except OSError as error:
            if error.errno not in _OUT_OF_ROOM:
                raise
            room = Limit(len(started), f"what the system allows ({error.strerror})")
        if len(started) < wanted:
            places = {0: "run in the main process", 1: "share 1 process"}
            where = places.get(len(started), f"share {len(started)} processes")
            announce(
                f"sharing {noun}",
                f"{wanted} {noun}s {where} to fit {room.source}; "
                "each keeps its own id, seed and data",
            )
        return started

    def _take_warm(self, count: int) -> list[WorkerProcess]:
        """If there are enough, the limits need not be read."""
        taken = [process for _ in range(count) if (process := idle.take_warm(self.method))]
        for process in taken:
            if len(taken) == count:
                process.prepare()
            else:
                idle.keep(process)
        return taken if len(taken) == count else []

    def _fork_one_each(self, count: int) -> list[WorkerProcess]:
        """Each gets ready while the next is forked. If one does not fit, there are none."""
        from .._processes import forking
        from . import forked

        orders = [Order({index: 0}) for index in range(count)]
        try:
            return forked.fork(self._jobs, forking.Repairs(self._threads), orders)
        except OSError as error:
            if error.errno not in _OUT_OF_ROOM:
                raise
            return []

    def _room(self, wanted: int, budget: budgets.Budget) -> Limit:
        is_fresh = self.method is not Method.FORK
        warm = idle.warm_count() if is_fresh else 0
        extra = max(wanted - warm, 0)
        limits = [budget.processes(extra)]
        if is_fresh:
            limits.append(budget.fresh_processes(extra))
        limits.append(budgets.spare_descriptors(extra, each=_DESCRIPTORS_EACH))
        room = min(limits)
        count = min(warm + room.amount, wanted)
        self._threads, self._has_read_limits = budget.threads_in_each(count), True
        return Limit(count, room.source)

    def keep_spare(self) -> None:
        """A job that is too large to take back changes to is kept as it is in an idle process."""
        state = self._state
        if self.method is Method.FORK and state and not state.is_complete and not state.shared:
            if self._threads is None and not budgets.current().is_short_of_tasks:
                with contextlib.suppress(OSError):
                    self._spare = self._fork(1)[0]

    def replacement(self) -> WorkerProcess:
        if self._spare and self.method is Method.FORK:
            spare, self._spare = self._spare, None
            return spare
        if self.method is Method.FORK:
            return self._fork(1, rewind=self._state.restore if self._state else None)[0]
        started: list[WorkerProcess] = []
        self._add(1, started)
        return started[0]

    def _fork(
        self, count: int, started: list[WorkerProcess] | None = None, rewind: Any = None
    ) -> list[WorkerProcess]:
        from .._processes import forking
        from . import forked

        started = [] if started is None else started
        repairs = forking.Repairs(self._threads, rewind)
        for _ in range(count):
            started += forked.fork(self._jobs, repairs, [None])
        return started

    def _add(self, count: int, started: list[WorkerProcess]) -> None:
        if self.method is Method.FORK and count:
            self._fork(count, started)
            return
        for _ in range(count):
            started.append(idle.take_warm(self.method) or self._launch())
            started[-1].prepare()

    def _launch(self) -> WorkerProcess:
        if not self._has_read_limits:
            self._room(len(self._jobs), budgets.current())
        return idle.launch(self.method, self._threads, {})

    def assign(self, process: WorkerProcess, workers: dict[int, int]) -> None:
        if not process.is_fresh:
            if not process.has_order:
                protocol.send_value(process.link, protocol.JOB, Order(workers))
            return
        if self._packed is None:
            self._packed = packing.pack(list(self._jobs), is_own=self.method.own_name is not None)
        named: Any = multiprocessing.Process()  # Takes the next name, as stock's would.
        process.assign(self._packed, workers, named.name, named._identity)
