"""Show how time and memory grow at ten times the dataset size, batch size and worker count.

Also times what `crossload run` adds to a script that starts no workers.
"""

import json
import statistics
import subprocess
import sys
import time

BASE = {"rows": 100_000, "batch_size": 200, "num_workers": 2}


def measure(rows, batch_size, num_workers):
    import numpy as np
    import psutil

    import crossload

    table, names = np.ones((rows, 256), np.float32), [f"images/{n:09}.jpg" for n in range(rows)]

    class Rows:
        def __len__(self):
            return rows

        def __getitem__(self, index):
            return table[index], len(names[index])

    loader = crossload.DataLoader(
        Rows(), batch_size, num_workers=num_workers, multiprocessing_context="spawn"
    )
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        for step, _ in enumerate(loader):
            if step == 0:
                seconds.append(time.perf_counter() - start)
            if step == len(loader) - 1:
                seconds.append(time.perf_counter() - start)
                processes = [psutil.Process(), *psutil.Process().children()]
                memory = sum(process.memory_full_info().pss for process in processes) / 1e6
    return dict(
        zip(
            ("first batch s", "epoch 1 s", "again s", "epoch 2 s", "MB"),
            (*seconds, memory),
            strict=True,
        )
    )


def wall_time(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True)
    return time.perf_counter() - start


def main():
    for grown in (None, *BASE):
        sizes = {name: size * (10 if name == grown else 1) for name, size in BASE.items()}
        command = [sys.executable, "-W", "ignore", __file__, json.dumps(sizes)]
        result = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        print(
            f"{f'10 x {grown}' if grown else 'base':18}",
            *(f"{k} {v:7.2f} " for k, v in result.items()),
        )
    for statement in ("pass", "import torch"):
        stock = ["-c", statement]
        pairs = [
            wall_time("-m", "crossload", "run", sys.executable, *stock) - wall_time(*stock)
            for _ in range(7)
        ]
        print(f"crossload run adds {statistics.median(pairs):.3f} s to `{statement}`")


if __name__ == "__main__":
    print(json.dumps(measure(**json.loads(sys.argv[1])))) if sys.argv[1:] else main()
