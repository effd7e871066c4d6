"""Get processes for a job: as many as it has seats, or as many as fit."""

import contextlib
import errno
import multiprocessing
from collections.abc import Sequence
from typing import Any

from .._host import budget as budgets
from .._host.limits import Limit
from .._mirror import baseline, packing
from .._notices import announce
from .._transport import protocol
from . import pool
from .methods import Method
from .replay import JobState
from .seats import Job
from .worker import Order, Worker

_OUT_OF_ROOM = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
_DESCRIPTORS_EACH = 4


class Staffing:
    def __init__(self, jobs: Sequence[Job], method: Method, *, may_replay: bool) -> None:
        """`may_replay`: a worker may be replaced after the script has gone on with other things."""
        self._jobs, self.method = jobs, method
        self._packed: packing.Packed | None = None
        self._threads: int | None = None
        self._state = JobState(jobs[0].roots) if may_replay else None
        self._spare: Worker | None = None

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

    def hire(self, noun: str) -> list[Worker]:
        """Processes, not yet assigned any seats. There may be none at all."""
        pool.refuse_at_top_level()
        pool.await_stopped_jobs()
        wanted = len(self._jobs)
        room = self._room(wanted)
        hired: list[Worker] = []
        try:
            self._start(room.amount, hired)
        except OSError as error:
            if error.errno not in _OUT_OF_ROOM:
                raise
            room = Limit(len(hired), f"what the system allows ({error.strerror})")
        if len(hired) < wanted:
            where = (
                f"share {len(hired)} process{'es' * (len(hired) > 1)}"
                if hired
                else "run in the main process"
            )
            announce(
                f"sharing {noun}",
                f"{wanted} {noun}s {where} to fit {room.source}; "
                "each keeps its own id, seed and data",
            )
        return hired

    def _room(self, wanted: int) -> Limit:
        budget = budgets.current()
        is_fresh = self.method is not Method.FORK
        warm = pool.warm_count() if is_fresh else 0
        extra = max(wanted - warm, 0)
        limits = [budget.processes(extra), budget.fresh_processes(extra)][: 1 + is_fresh]
        limits.append(budgets.spare_descriptors(extra, each=_DESCRIPTORS_EACH))
        room = min(limits)
        count = min(warm + room.amount, wanted)
        self._threads = budget.threads_in_each(count)
        return Limit(count, room.source)

    def keep_spare(self) -> None:
        """A job that is too large to take back changes to is kept as it is in an idle process."""
        state = self._state
        if self.method is Method.FORK and state and not state.is_complete and not state.shared:
            if self._threads is None and not budgets.current().is_short_of_tasks:
                with contextlib.suppress(OSError):
                    self._spare = self._fork(1)[0]

    def replacement(self) -> Worker:
        if self._spare and self.method is Method.FORK:
            spare, self._spare = self._spare, None
            return spare
        if self.method is Method.FORK:
            return self._fork(1, rewind=self._state.restore if self._state else None)[0]
        hired: list[Worker] = []
        self._start(1, hired)
        return hired[0]

    def _fork(
        self, count: int, hired: list[Worker] | None = None, rewind: Any = None
    ) -> list[Worker]:
        from . import forked, forking

        hired = [] if hired is None else hired
        repairs = forking.Repairs(self._threads, rewind)
        for _ in range(count):
            hired.append(forked.fork(self._jobs, repairs))
        return hired

    def _start(self, count: int, hired: list[Worker]) -> None:
        if self.method is Method.FORK and count:
            if count < len(self._jobs):
                baseline.libraries.start()  # Once here, rather than in each that shares.
            self._fork(count, hired)
            return
        for _ in range(count):
            hired.append(pool.take_warm(self.method) or pool.launch(self.method, self._threads, {}))
            hired[-1].prepare()

    def assign(self, worker: Worker, seats: dict[int, int]) -> None:
        if not worker.is_fresh:
            protocol.post(worker.link, protocol.JOB, Order(seats))
            return
        if self._packed is None:
            self._packed = packing.pack(list(self._jobs), is_own=self.method.own_name is not None)
        process: Any = multiprocessing.Process()
        worker.assign(self._packed, seats, process.name, process._identity)
