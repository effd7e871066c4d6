"""Turn limits into numbers of threads and processes. With no limit in sight, nothing is capped."""

import sys
from typing import NamedTuple

from .. import _options
from . import limits
from .limits import Limit, Limits

# A job loads about this many pools at once: OpenMP, two OpenBLAS, rayon, Arrow, Polars' three.
_POOLS = 8
# Pools may take half of the spare tasks. The rest is for workers, and for unannounced siblings.
_POOL_SHARE = 2
_FRESH_WORKER_BYTES = 300 << 20  # An interpreter with torch imported.


class Budget(NamedTuple):
    threads: Limit | None  # For each native pool. None: libraries choose, as without crossload.
    tasks: Limit | None  # This rank's share of the spare threads and processes.
    memory: Limit | None  # This rank's share of the spare memory.
    cores: int

    @property
    def is_short_of_tasks(self) -> bool:
        return self.tasks is not None and self.tasks.amount < self.cores * _POOLS * _POOL_SHARE

    def fits(self, threads: int) -> bool:
        """Whether a thread count that the user chose can be started: it may drive three pools."""
        return self.tasks is None or 3 * (threads - 1) <= self.tasks.amount

    def processes(self, wanted: int, *, tasks_each: int = 1, overhead: int = 0) -> Limit:
        """How many of `wanted` processes fit, leaving room for this one's own threads."""
        if self.tasks is None:
            return Limit(wanted, "no limit")
        room = (self.tasks.amount - overhead) * 2 // 3
        return Limit(max(min(wanted, room // tasks_each), 0), self.tasks.source)

    def fresh_processes(self, wanted: int) -> Limit:
        """How many of `wanted` new interpreters fit in memory. One is always worth trying."""
        if self.memory is None:
            return Limit(wanted, "no limit")
        room = max(self.memory.amount // _FRESH_WORKER_BYTES, 1)
        return Limit(min(wanted, room), self.memory.source)

    def threads_in_each(self, processes: int) -> int | None:
        """Threads for each native pool of that many workers, if they cannot have the parent's."""
        if self.tasks is None:
            return None
        each = max(self.tasks.amount // (_POOLS * max(processes, 1)), 1)
        return each if each < (self.threads.amount if self.threads else self.cores) else None


def plan(found: Limits, threads: int | None = None) -> Budget:
    """`threads` is the user's `--threads`."""

    def share(limit: Limit) -> Limit:
        if found.ranks.amount == 1:
            return limit
        source = f"{limit.source}, shared by {found.ranks.amount} ranks"
        return Limit(limit.amount // found.ranks.amount, source)

    tasks = share(min(found.tasks)) if found.tasks else None
    memory = share(min(found.memory)) if found.memory else None
    budget = Budget(None, tasks, memory, found.cores)
    if threads and budget.fits(threads):
        return budget._replace(threads=Limit(threads, "--threads"))
    caps = [share(limit) for limit in found.cpus if limit.amount < found.cores]
    if tasks and (budget.is_short_of_tasks or threads):
        caps.append(Limit(tasks.amount // (_POOLS * _POOL_SHARE), tasks.source))
    if not caps:
        return budget
    return budget._replace(threads=Limit(max(min(caps).amount, 1), min(caps).source))


def current() -> Budget:
    """The budget as of now: spare tasks and memory change while a job runs."""
    return plan(limits.read(), _options.current().threads)


def spare_descriptors(wanted: int, *, each: int) -> Limit:
    """How many of `wanted` workers can be talked to, leaving half the open files to the script."""
    if sys.platform == "win32":
        return Limit(wanted, "no limit")
    import resource

    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    room = allowed // 2 // each if allowed > 0 else wanted
    return Limit(min(wanted, room), f"the limit of {allowed} open files")
