"""Fresh interpreters, started on demand and kept warm between jobs."""

import atexit
import os
import sys
import threading

from .. import _options, _os
from .._host import pools
from . import worker as workers
from .blackbox import BlackBox
from .worker import Worker

IDLE_SECONDS = 600  # Then a worker gives its memory back, by exiting.
_STATEMENT = (
    "import os, sys; sys.path[:] = os.environ.pop('CROSSLOAD_PATH').split(os.pathsep); "
    "__import__('crossload._install')._install.become_worker()"
)
_idle: list[Worker] = []
winding_down: list[threading.Thread] = []  # Each sees one stopped job's workers out.


def environment_for(threads: int | None) -> dict[str, str]:
    environment = dict(os.environ)
    if threads is not None:
        pools.cap_worker_environment(threads, environment)
    return environment


def launch(environment: dict[str, str], *, sentinel: bool = False) -> Worker:
    start_up = {
        "PYTHONHASHSEED": _options.hash_seed(),
        "CROSSLOAD_PATH": os.pathsep.join(map(os.fspath, sys.path)),
        "CROSSLOAD_PARENT": str(os.getpid()),
    }
    box = BlackBox()
    child, link = _os.launch(_STATEMENT, environment | start_up, sentinel=sentinel)
    return Worker(child, link, box, fresh=True, is_process=sentinel)


def await_stopped_jobs() -> None:
    """Their workers are about to be free, and their side effects should precede the next job's."""
    while winding_down:
        winding_down.pop().join()


def warm_count() -> int:
    return sum(worker in workers.everyone for worker in _idle)


def take_warm() -> Worker | None:
    """One that turns out to have just left is replaced by its crew."""
    while _idle:
        worker = _idle.pop(0)
        if worker in workers.everyone:  # Not so in a forked child.
            if worker.child.poll() is None and not worker.knowledge.is_outdated():
                return worker
            worker.end()
    return None


def give_back(worker: Worker) -> None:
    worker.is_warm = True
    _idle.append(worker)


def end_idle() -> None:
    await_stopped_jobs()
    while _idle:
        _idle.pop().end()


@atexit.register
def _end_all() -> None:
    leased = [worker for worker in list(workers.everyone) if not worker.is_process]
    for worker in leased:
        worker.child.kill()
    for worker in leased:
        worker.child.wait(1)
