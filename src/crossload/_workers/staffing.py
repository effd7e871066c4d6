"""Get processes for a job: as many as it has seats, or as many as fit."""

import errno
import multiprocessing
from collections.abc import Sequence

from .._host import budget as budgets
from .._host.limits import Limit
from .._mirror import interpreter, packing
from .._notices import announce
from .._transport import protocol
from . import methods, pool
from .rewind import PlainValues
from .seats import Job
from .worker import Order, Worker

_OUT_OF_ROOM = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
_DESCRIPTORS_EACH = 4


class Staffing:
    def __init__(self, jobs: Sequence[Job], method: str) -> None:
        self._jobs, self.method = jobs, method
        self._packed: packing.Packed | None = None
        self._threads: int | None = None
        self._at_first_fork: PlainValues | None = None

    def hire(self, noun: str) -> list[Worker]:
        """Processes, not yet assigned any seats. There may be none at all."""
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
        is_fresh = self.method == methods.FRESH
        warm = pool.warm_count() if is_fresh else 0
        extra = max(wanted - warm, 0)
        limits = [budget.processes(extra), budget.fresh_processes(extra)][: 1 + is_fresh]
        limits.append(budgets.spare_descriptors(extra, each=_DESCRIPTORS_EACH))
        room = min(limits)
        count = min(warm + room.amount, wanted)
        self._threads = budget.threads_in_each(count)
        return Limit(count, room.source)

    def replacement(self) -> Worker:
        hired: list[Worker] = []
        self._start(1, hired)
        return hired[0]

    def _start(self, count: int, hired: list[Worker]) -> None:
        if not count:
            return
        if self.method == methods.FORK:
            from . import forked, forking

            rewind = self._at_first_fork.restore if self._at_first_fork else None
            self._at_first_fork = self._at_first_fork or PlainValues(self._jobs[0].roots)
            if count < len(self._jobs) and not rewind:
                with packing.lock:
                    packing.libraries.refresh()  # Once here, rather than in each that shares.
            repairs = forking.Repairs(self._threads, rewind)
            for _ in range(count):
                hired.append(forked.fork(self._jobs, repairs))
            return
        modules, environment = interpreter.survey(), pool.environment_for(self._threads)
        for _ in range(count):
            hired.append(pool.take_warm() or pool.launch(environment))
            hired[-1].prepare(modules, environment)

    def assign(self, worker: Worker, seats: dict[int, int]) -> None:
        if not worker.is_fresh:
            protocol.post(worker.link, protocol.JOB, Order(seats))
            return
        if self._packed is None:
            self._packed = packing.pack(interpreter.survey(), list(self._jobs))
        worker.assign(self._packed, seats, multiprocessing.Process().name)
