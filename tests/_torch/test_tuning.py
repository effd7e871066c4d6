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
