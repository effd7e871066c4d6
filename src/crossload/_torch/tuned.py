"""`--workers` and `--prefetch`. The script's loader is never changed: its iterator is."""

import itertools
import statistics
import weakref
from typing import Any

import torch
from torch.utils.data import IterableDataset, MapDataPipe, dataloader

from .. import _options
from .._inspection import paths, torch_objects
from .._machine import tuning
from .._notices import announce
from .._options import AUTO
from .._processes import idle, requests
from .._workers.worker import running
from .dispatch import Dispatcher
from .meters import Meter, meters
from .task_seeds import Generators, seed_of

_OTHER_DRAWS = (
    "random augmentations draw other numbers than with the script's own count, "
    "but the same in every run"
)
_NEARBY = 500  # Objects of a batch that are weighed.
_WEIGHED_EVERY = 16


class _Pace:
    """For one iterator."""

    def __init__(self, meter: Meter, factor: int, dispatcher: Dispatcher | None) -> None:
        self.meter, self.dispatcher = meter, dispatcher
        self.factor = factor  # The script's own.
        self.options, self.room = _options.current(), _room()
        self.batch_bytes = 0  # The largest seen. Until one is, nothing goes further ahead.

    def in_flight(self, iterator: Any) -> int:
        workers = self.dispatcher.count if self.dispatcher else iterator._num_workers
        usual, prefetch, step = self.factor * workers, self.options.prefetch, self.meter.step
        if prefetch is None or not self.batch_bytes:
            return min(usual, prefetch * workers) if isinstance(prefetch, int) else usual
        fitting = max(self.room.bytes_ahead // self.batch_bytes, usual)
        if isinstance(prefetch, int):
            return min(prefetch * workers, fitting)
        if step is None:
            return usual
        ahead = max(min(tuning.batches_ahead(step), fitting), usual)
        announce("prefetch", f"--prefetch auto keeps up to {ahead} batches ahead, not {usual}")
        return ahead


_paces: weakref.WeakKeyDictionary[Any, _Pace] = weakref.WeakKeyDictionary()  # By iterator.


def _is_fresh() -> bool:
    return requests.default_method() == "spawn"


def _room() -> tuning.Room:
    return tuning.room(is_fresh=_is_fresh())


def _measured_workers(meter: Meter, room: tuning.Room) -> int | None:
    batches, step = list(meter.batches), meter.step
    if not batches or step is None:
        return None
    cpu = statistics.fmean(batch.cpu for batch in batches)
    waited = statistics.fmean(batch.waited for batch in batches)
    return tuning.workers(cpu=cpu, waited=waited, step=step, room=room)


def _with_workers(loader: Any, count: int, meter: Meter) -> Any:
    twin = object.__new__(type(loader))
    vars(twin).update(vars(loader), num_workers=count, _iterator=None)
    vars(twin).update(prefetch_factor=loader.prefetch_factor or 2)
    if not count:
        vars(twin).update(timeout=0)
    meters.share(meter, twin)
    return twin


def get_iterator(original: Any, loader: Any) -> Any:
    wanted = _options.current().workers
    if wanted is None or running.worker is not None or wanted == loader.num_workers == 0:
        return original(loader)
    if isinstance(loader.dataset, IterableDataset | MapDataPipe):
        announce(
            "stream workers",
            f"--workers leaves {type(loader.dataset).__name__} its {loader.num_workers} workers: "
            "a stream's data depends on their number",
        )
        return original(loader)
    meter = meters.of_loader(loader)
    if isinstance(wanted, int):
        count = most = wanted
        chosen = f"--workers {wanted} takes the place of the script's {loader.num_workers}"
        announce("workers", f"{chosen}; {_OTHER_DRAWS}")
    else:
        room = _room()
        first, most = tuning.first_workers(loader.num_workers, room), room.workers
        count = _measured_workers(meter, room) or first
        if _is_fresh():  # The rest start while the first batches are made.
            count = min(count, max(idle.warm_count(), first))
    twin = _with_workers(loader, most, meter)
    if not most:
        if loader.worker_init_fn is not None:  # It may reseed, or cap the threads of, its process.
            announce("no init", "with no workers, torch does not call worker_init_fn")
        return _SeededInProcess(twin)
    twin._crossload_dispatcher = Dispatcher(count)
    iterator = dataloader._MultiProcessingDataLoaderIter(twin)
    meter.workers = count
    return iterator


class _SeededInProcess(dataloader._SingleProcessDataLoaderIter):
    """`--workers 0` seeds each batch as any other count would."""

    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        self._generators = Generators(torch_objects.roots_of(loader))
        self._epoch = 0

    def _reset(self, *args: Any, **kwargs: Any) -> None:
        super()._reset(*args, **kwargs)
        self._epoch += 1

    def _next_data(self) -> Any:
        index = self._next_index()
        with self._generators.borrowed(seed_of(self._base_seed, self._epoch, self._num_yielded)):
            data = self._dataset_fetcher.fetch(index)
        if self._pin_memory:
            return torch.utils.data._utils.pin_memory.pin_memory(data, self._pin_memory_device)
        return data


def _pace_of(iterator: Any) -> _Pace | None:
    if iterator not in _paces and (meter := meters.of(iterator)):
        dispatcher = getattr(iterator._worker_result_queue, "dispatcher", None)
        _paces[iterator] = _Pace(meter, iterator._prefetch_factor, dispatcher)
    return _paces.get(iterator)


def put_index(original: Any, iterator: Any) -> None:
    """torch calls this once for each batch that it hands over, to ask for one more."""
    pace = _pace_of(iterator)
    # A stream's tasks may go unanswered, so torch's own are never held back.
    if pace is None or isinstance(iterator._dataset, IterableDataset):
        original(iterator)
    if pace is not None:
        _fill(original, iterator, pace)


def _fill(put: Any, iterator: Any, pace: _Pace) -> None:
    wanted = pace.in_flight(iterator)
    iterator._prefetch_factor = max(iterator._prefetch_factor, wanted + 1)
    while len(iterator._task_info) < wanted:
        sent = iterator._send_idx
        put(iterator)
        if iterator._send_idx == sent:
            return


def hand_over(original: Any, iterator: Any, batch: Any, *args: Any) -> Any:
    pace = _pace_of(iterator)
    if pace and pace.options.prefetch and iterator._num_yielded % _WEIGHED_EVERY == 0:
        pace.batch_bytes = max(pace.batch_bytes, _bytes_of(batch))
    return original(iterator, batch, *args)


def _bytes_of(batch: Any) -> int:
    parts = list(paths.data_in([batch], _NEARBY))
    arrays = (part for part in parts if hasattr(type(part), "nbytes"))
    dense = (part for part in arrays if not getattr(part, "is_sparse", False))
    texts = itertools.islice(_texts_in(parts), _NEARBY)
    return sum(int(part.nbytes) for part in dense) + sum(map(len, texts)) + 1024


def _texts_in(parts: list[Any]) -> Any:
    for part in parts:
        if isinstance(part, list | tuple | dict):
            members = part.values() if isinstance(part, dict) else part
            yield from (member for member in members if isinstance(member, str | bytes))


def next_data(original: Any, iterator: Any) -> Any:
    _follow_pace(iterator)
    return original(iterator)


def _follow_pace(iterator: Any) -> None:
    pace = _paces.get(iterator)
    if pace is None or iterator._shutdown:
        return
    dispatcher = pace.dispatcher
    if dispatcher is None or pace.options.workers != AUTO:
        return
    is_due = iterator._num_yielded < 2 * _WEIGHED_EVERY or not iterator._num_yielded % 8
    if is_due and (count := _measured_workers(pace.meter, pace.room)):
        before = dispatcher.count
        dispatcher.grow_to(min(count, iterator._num_workers, _batches_left(iterator)))
        pace.meter.workers = dispatcher.count
        announce(
            "workers",
            f"--workers auto goes on with {max(count, 1)} for {pace.meter.dataset}, "
            f"and follows the loop's pace; {_OTHER_DRAWS}",
        )
        if dispatcher.count > before:
            iterator._try_put_index()


def _batches_left(iterator: Any) -> int:
    try:
        return int(len(iterator) - iterator._num_yielded)
    except TypeError:
        return tuning.MOST_AHEAD
