"""The numbers behind `auto`: timings and the budget in, workers and batches in flight out."""

import math
from typing import NamedTuple

from . import budget as budgets
from . import limits

MOST_WORKERS, MOST_AHEAD = 32, 256
_HEADROOM = 1.25
_SECONDS_AHEAD = 4.0  # Of steps: the longest stall that `--prefetch auto` hides.
_MOST_BYTES_AHEAD = 1 << 30


class Room(NamedTuple):
    cores: int  # This rank's.
    workers: int
    bytes_ahead: int


def room(*, is_fresh: bool) -> Room:
    found, budget = limits.read(), budgets.current()
    cores = min([found.cores, *(limit.amount for limit in found.cpus)]) // found.ranks.amount
    cores = max(cores, 1)
    wanted = max(MOST_WORKERS, cores)
    # A forked worker shares most of its memory.
    by_memory = budget.fresh_processes(wanted).amount * (1 if is_fresh else 3)
    caps = (budget.processes(wanted).amount, budgets.spare_descriptors(wanted, each=4).amount)
    spare = budget.memory.amount // 4 if budget.memory else _MOST_BYTES_AHEAD
    return Room(cores, max(min(*caps, by_memory), 1), min(spare, _MOST_BYTES_AHEAD))


def first_workers(scripts: int, room: Room) -> int:
    return min(scripts or min(room.cores, 2), room.workers)


def workers(*, cpu: float, waited: float, step: float, room: Room) -> int:
    """Enough to make a batch in each step, but no more than can be kept on the cores."""
    batch = cpu + waited
    to_keep_up = batch / max(step, 1e-6) * _HEADROOM
    to_fill_cores = room.cores * batch / max(cpu, 1e-6)
    return max(min(math.ceil(to_keep_up), round(to_fill_cores), room.workers), 1)


def batches_ahead(step: float) -> int:
    return min(math.ceil(_SECONDS_AHEAD / max(step, 1e-6)), MOST_AHEAD)
