"""`--workers` and `--prefetch` keep the order and the members of every batch."""

import pytest
from support import METHODS

pytestmark = pytest.mark.slow

LOOP = """
import numpy as np, random, time, torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
class Rows:
    def __init__(self):
        self.rng = np.random.default_rng(0)
    def __len__(self):
        return 48
    def __getitem__(self, index):
        time.sleep(0.01)
        return index, torch.rand(()) + random.random() + np.random.rand() + self.rng.random(), os.getpid()
class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(get_worker_info().id * 10, get_worker_info().id * 13 + 2))
if __name__ == "__main__":
    torch.manual_seed(0)
    seen = []
    for persistent in (False, True):
        loader = DataLoader(Rows(), 2, shuffle=True, num_workers=2, persistent_workers=persistent)
        seen += [batch for _ in range(2) for batch in loader]
    report([batch[0] for batch in seen])
    report([batch[1] for batch in seen])
    report([loader.num_workers, list(DataLoader(Stream(), num_workers=2))])
    report(len({int(batch[2][0]) for batch in seen[-24:]}))
"""


@pytest.mark.parametrize("place", METHODS)
def test_any_worker_count_gives_the_same_batches(script, place):
    script.write(LOOP)
    counts = ("0", "3", "auto") if place == "fork" else ("0", "1")
    runs = [script.start(place, flags=["--workers", count]) for count in counts]
    members, _, stream, _ = script.run("fork", stock=True).results
    results = [run.finish().results for run in runs]
    assert all(found[:3] == [members, results[0][1], stream] for found in results)
    assert [found[3] for found in results[:2]] == [1, int(counts[1])]
    assert place != "fork" or results[2][3] > 2
    assert all(sum("other numbers" in line for line in run.notices) == 1 for run in runs)


@pytest.mark.parametrize("depth", ["1", "auto"])
def test_fetching_further_ahead_changes_no_batch(script, depth):
    run = script.write(LOOP).start(METHODS[-1], flags=["--prefetch", depth])
    assert script.run(METHODS[-1], stock=True).results == run.finish().results


def test_install_takes_the_flags_and_fetches_that_far_ahead(script):
    script.write(
        """
        import crossload
        from torch.utils.data import DataLoader
        drawn = []
        def order():
            for index in range(100):
                drawn.append(index)
                yield index
        if __name__ == "__main__":
            try:
                crossload.install(workers="many")
            except ValueError as error:
                report("auto" in str(error))
            crossload.install(workers=1, prefetch=20)
            batches = iter(DataLoader(range(100), sampler=order()))
            next(batches), next(batches)
            report([len(drawn), len(list(batches))])
            crossload.uninstall()
            report("CROSSLOAD_WORKERS" in os.environ)
        """
    )
    assert script.run(METHODS[-1], stock=True).results == [True, [22, 98], False]


ORDERS = """
import numpy as np, time, torch
from torch.utils.data import DataLoader, IterableDataset, RandomSampler, get_worker_info
class Eager:
    def __iter__(self):
        return iter(torch.randperm(6).view(3, 2).tolist())
class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(9 + 20 * get_worker_info().id))
def first_batches(loader, count):
    return [time.sleep(0.005) or batch for _, batch in zip(range(count), loader)]
if __name__ == "__main__":
    torch.manual_seed(0)
    for workers in (0, 2):
        pair = [DataLoader(range(9), 3, shuffle=True, num_workers=workers) for _ in range(2)]
        report([list(zip(*pair)), list(DataLoader(range(6), batch_sampler=Eager(), num_workers=workers))])
        for replacement in (False, True):
            own = torch.Generator().manual_seed(1)
            sampler = RandomSampler(range(400), replacement, generator=own)
            loader = DataLoader(range(400), 4, sampler=sampler, num_workers=workers)
            report([first_batches(loader, count) for count in (9, 100, 9, 1)])
    stream = DataLoader(Stream(), 2, num_workers=2, persistent_workers=True)
    report([first_batches(stream, 99) for _ in range(2)])
"""


@pytest.mark.parametrize("flags", ["--prefetch auto", "--workers 0", "--workers 3 --prefetch 30"])
def test_samplers_keep_their_order_however_early_they_are_drawn_from(script, flags):
    run = script.write(ORDERS).start(METHODS[-1], flags=flags.split())
    assert script.run(METHODS[-1], stock=True).results == run.finish().results
    assert not any("ended early" in notice for notice in run.notices)


def test_a_script_that_seeds_only_numpy_repeats_and_a_changed_dataset_is_noticed(script):
    script.write(
        """
        import numpy as np
        from torch.utils.data import DataLoader
        class Rows:
            level = 0
            def __len__(self):
                return 8
            def __getitem__(self, index):
                return np.random.randint(1 << 30)
        if __name__ == "__main__":
            np.random.seed(0)
            loader = DataLoader(Rows(), 2)
            report([list(loader), list(loader)])
            for batch in loader:
                loader.dataset.level += 1
        """
    )
    one, other = (script.run(METHODS[-1], flags=["--workers", count]) for count in "12")
    ((first, second),) = one.results
    assert (one.results, first != second) == (other.results, True)
    assert any("the loop changes Rows" in notice for notice in one.notices)


def test_the_memory_bound_holds_for_batches_that_are_not_arrays(script):
    script.write(
        """
        import time
        from torch.utils.data import DataLoader
        drawn = []
        def order():
            for index in range(999):
                drawn.append(index)
                yield index
        def load(samples):
            return {"images": [[bytearray(20_000) for _ in range(600)]]}
        if __name__ == "__main__":
            for _, batch in zip(range(6), DataLoader(range(999), sampler=order(), collate_fn=load, num_workers=1)):
                time.sleep(0.01)
            report(len(drawn) - 6)
        """
    )
    (ahead,) = script.run(METHODS[-1], flags=["--prefetch", "500"]).results
    assert 2 < ahead <= (1 << 30) // 12_000_000
