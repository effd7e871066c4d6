"""Run the tests of multiprocessing and concurrent.futures that came with this Python, under
crossload.

    python tools/cpython_tests.py [DOTTED.NAME ...]

It needs an interpreter that has its `test` package. A failure counts only if stock Python passes.
"""

import concurrent.futures
import contextlib
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import unittest

SUITES = [
    *(
        f"test.test_multiprocessing_{method}.test_processes"
        for method in ("fork", "spawn", "forkserver")
    ),
    *(f"test.test_multiprocessing_{method}.test_misc" for method in ("fork", "spawn")),
    *(
        f"test.test_concurrent_futures.test_{part}"
        for part in ("process_pool", "thread_pool", "init", "shutdown", "deadlock")
    ),
]
# By the end of a test's name: what crossload changes on purpose, and why.
ON_PURPOSE = {}
SECONDS_EACH = 60


def names_in(suite):
    if isinstance(suite, unittest.TestSuite):
        return [name for member in suite for name in names_in(member)]
    return [suite.id()]


def passes(names, launcher):
    with tempfile.TemporaryDirectory() as folder:
        process = subprocess.Popen(
            [sys.executable, *launcher, "-m", "unittest", *names],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS_EACH + 10 * len(names))
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        return process.wait() == 0


def failures_among(names):
    """A class at a time, and its tests one by one only if that fails."""
    launcher = ["-m", "crossload", "run", "--quiet"]
    if passes(names, launcher):
        return []
    return [name for name in names if not passes([name], launcher) and passes([name], [])]


def main():
    names = names_in(unittest.defaultTestLoader.loadTestsFromNames(sys.argv[1:] or SUITES))
    wanted = [name for name in names if not name.endswith(tuple(ON_PURPOSE))]
    classes = [
        list(group) for _, group in itertools.groupby(wanted, lambda n: n.rpartition(".")[0])
    ]
    failed = 0
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as threads:
        for name in itertools.chain.from_iterable(threads.map(failures_among, classes)):
            failed += 1
            print("FAIL", name, flush=True)
    print(f"{len(wanted) - failed} passed, {failed} failed, {len(names) - len(wanted)} skipped")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
