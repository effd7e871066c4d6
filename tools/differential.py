"""Build small scripts from a grammar, and hold each to the rule against stock fork and stock spawn.

    python tools/differential.py [--count N] [--seed S] [--loaders SHARE] [--keep FOLDER]

The rule: a run gives Linux fork's result, or the one that stock gives in that place. It fails only
where stock fails or differs from fork, and then with crossload's own error. Linux only.
"""

import argparse
import concurrent.futures
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from typing import NamedTuple

PLACES = Path(__file__).resolve().parents[1] / "tests" / "place"
SECONDS, SECONDS_FOR_STOCK = 120, 40


class Kind(NamedTuple):
    """One kind of state. `$` is its name, and `@` a number that tells versions apart."""

    make: str
    change: str
    read: str
    is_in_library: bool = False  # It has no name in the script.


LIBRARY = """
level, _private, options, hooks, table = 0, 0, {"deep": {"value": 0}}, [], {}
class Config:
    shared = 0
    def __init__(self): self.value = 0
config = Config()
def tune(value):
    global _private
    _private = value
def scale(n): return n
"""
KINDS = {
    "number": Kind("$ = @", "$ = @", "$"),
    "list": Kind("$ = [@]", "$.append(@)", "list($)"),
    "nested": Kind("$ = {'a': {'b': [@]}}", "$['a']['b'][0] = @", "$['a']['b'][0]"),
    "long list": Kind("$ = [{'n': @} for _ in range(90_000)]", "$[7]['n'] = @", "$[7]['n']"),
    "instance": Kind("$ = Box(@)", "$.value = @", "$.value"),
    "class attribute": Kind("class $:\n    value = @", "$.value = @", "$.value"),
    "closure": Kind("$ = counter(@)", "$(@)", "$(0)"),
    "lambda": Kind("$ = lambda: @", "$ = lambda: @", "$()"),
    "cached": Kind("$ = functools.cache(lambda: Box(@))", "$().value = @", "$().value"),
    "dropped by pickle": Kind("$ = Forgetful(@)", "$.value = @", "$.value"),
    "refuses pickle": Kind("$ = Secret(@)", "$ = Secret(@)", "f'{$}'"),
    "native": Kind("$ = hashlib.md5(b'@')", "$.update(b'@')", "$.hexdigest()"),
    "native inside": Kind("$ = Box(hashlib.md5(b'@'))", "$.other = @", "$.value.hexdigest()"),
    "descriptor": Kind("$ = os.open(__file__, os.O_RDONLY)", "os.fstat($)", "os.pread($, 6, 0)"),
    "database": Kind(
        "$ = database(@)", "$.execute('select @')", "$.execute('select f()').fetchall()"
    ),
    "generator": Kind("$ = random.Random(@)", "$.random()", "copy.copy($).random()"),
    "environment": Kind(
        "os.environ['$'] = '@'", "os.environ['$'] = '@'", "os.environ.get('$')", True
    ),
    "codec": Kind(
        "codecs.register_error('$', lambda e: ('@', e.end))",
        "pass",
        "b'\\xff'.decode('ascii', '$')",
        True,
    ),
    "signal": Kind(
        "signal.signal(signal.SIGUSR1, lambda *_: @)",
        "pass",
        "signal.getsignal(signal.SIGUSR1)(0, 0)",
        True,
    ),
    "precision": Kind(
        "decimal.getcontext().prec = @",
        "decimal.getcontext().prec = @",
        "decimal.getcontext().prec",
        True,
    ),
    "library flag": Kind("lib.level = @", "lib.level = @", "lib.level", True),
    "library private": Kind("lib.tune(@)", "lib.tune(@)", "lib._private", True),
    "library nested": Kind(
        "lib.options['deep']['value'] = @",
        "lib.options['deep'] = {'value': @}",
        "lib.options",
        True,
    ),
    "library object": Kind(
        "lib.config.value = @",
        "lib.Config.shared = @",
        "lib.config.value + lib.config.shared",
        True,
    ),
    "library hooks": Kind(
        "lib.hooks.append(lambda: @)",
        "lib.hooks.insert(0, lambda: @)",
        "[h() for h in lib.hooks]",
        True,
    ),
    "library patch": Kind(
        "lib.scale = (lambda old: lambda n: old(n) + @)(lib.scale)",
        "lib.scale = (lambda old: lambda n: old(n) * @)(lib.scale)",
        "lib.scale(1)",
        True,
    ),
    "helper": Kind("helper.VALUES['$'] = @", "helper.VALUES = {'$': @}", "helper.get('$')", True),
}
PRELUDE = """
import codecs, copy, decimal, functools, hashlib, multiprocessing, os, random, signal, sqlite3, sys
from concurrent.futures import ProcessPoolExecutor
sys.path.append("site-packages")
import helper, lib

class Box:
    def __init__(self, value): self.value = value
class Forgetful(Box):
    def __getstate__(self): return {"value": None}
class Secret(Box):
    def __str__(self): return str(self.value)
    def __reduce__(self): raise TypeError("not to be saved")
def counter(total):
    def add(n):
        nonlocal total
        total += n
        return total
    return add
def database(n):
    connection = sqlite3.connect(":memory:")
    connection.create_function("f", 0, lambda: n)
    return connection
def send(pipe): pipe.send(read(0))
"""
READERS = {
    "name": "{}",
    "eval": "eval({!r})",
    "pieces": "eval(''.join({!r}), sys.modules[__name__].__dict__)",  # No string spells the name.
}
# Each starts workers in `context`, runs LATE, and prints what they read.
RUNNERS = {
    "pool": "with context.Pool(1) as pool:\n    LATE\n    print('RESULT', pool.map(read, [0]))",
    "executor": (
        "with ProcessPoolExecutor(1, context) as pool:\n    pool.submit(int)\n    LATE\n"
        "    print('RESULT', pool.submit(read, 0).result())"
    ),
    "process": (
        "ours, theirs = context.Pipe()\nchild = context.Process(target=send, args=(theirs,))\n"
        "child.start()\ntheirs.close()\nLATE\nprint('RESULT', ours.recv())\nchild.join()"
    ),
    "loader": (
        "from torch.utils.data import DataLoader\n"
        "options = dict(num_workers=1, multiprocessing_context=ASKED)\n"
        "loader = DataLoader([0], None, collate_fn=read, **options)\n"
        "for epoch in range(2):\n    batches = iter(loader)\n    LATE\n"
        "    print('RESULT', list(batches))"
    ),
}


class Script(NamedTuple):
    label: str
    source: str
    place: str


def build(seed, loaders):
    choose = random.Random(seed)
    top, main, late, reads, labels = [], [], [], [], []
    for number, name in enumerate(choose.sample(sorted(KINDS), choose.choice([1, 2, 3]))):
        kind, variable = KINDS[name], f"STATE{number}"

        def spell(text, version, variable=variable):
            return text.replace("$", variable).replace("@", str(version))

        is_at_top = choose.random() < 0.7
        (top if is_at_top else main).append(spell(kind.make, 11))
        changed = choose.choice([None, None, top if is_at_top else main, main, late])
        if changed is not None:
            changed.append(spell(kind.change, 23))
        reader = "name" if kind.is_in_library else choose.choice(["name", "name", *READERS])
        text = spell(kind.read, 0)
        reads.append(READERS[reader].format(list(text) if reader == "pieces" else text))
        labels.append(f"{name} by {reader}")
    runner = (
        "loader"
        if choose.random() < loaders
        else choose.choice(sorted(RUNNERS.keys() - {"loader"}))
    )
    place, asked = choose.choice(
        [*[("spawn", None)] * 4, ("forkserver", None), ("fork", None), ("fork", "spawn")]
    )
    is_guarded = asked is not None or choose.random() < 0.8
    effect = "with open('log', 'a') as log: log.write('x')" if choose.random() < 0.3 else "pass"
    run = RUNNERS[runner].replace("ASKED", repr(asked))
    indent = "\n    " if "    LATE" in run else "\n"
    body = [
        *main,
        f"context = multiprocessing.get_context({asked!r})",
        run.replace("LATE", indent.join("\n".join(late or ["pass"]).splitlines())),
        "print('RESULT', os.path.exists('log') and open('log').read()[:2])",
    ]
    guard = 'if __name__ == "__main__":' if is_guarded else "if True:"
    source = "\n".join(
        [PRELUDE, effect, *top, f"def read(_): return repr([{', '.join(reads)}])", guard]
    )
    label = f"{seed}: {runner} in {place}, asks {asked}, guard {is_guarded}; {', '.join(labels)}"
    return Script(label, f"{source}\n{textwrap.indent(chr(10).join(body), '    ')}\n", place)


class Outcome(NamedTuple):
    results: list[str] | None  # None: it failed or hung.
    stderr: str


def run(script, place, *, stock):
    with tempfile.TemporaryDirectory() as folder:
        write(script, Path(folder))
        launcher = [] if stock else ["-m", "crossload", "run"]
        path = os.pathsep.join([str(PLACES), *filter(None, [os.environ.get("PYTHONPATH")])])
        with open(Path(folder, "stderr"), "w+") as errors:
            process = subprocess.Popen(
                [sys.executable, *launcher, "main.py"],
                cwd=folder,
                env={**os.environ, "TEST_PLACE": place, "PYTHONPATH": path},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                start_new_session=True,
            )
            try:
                output = process.communicate(timeout=SECONDS_FOR_STOCK if stock else SECONDS)[0]
            except subprocess.TimeoutExpired:
                output = None
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
            errors.seek(0)
            is_good = output is not None and process.returncode == 0
            return Outcome(output.splitlines() if is_good else None, errors.read())


def write(script, folder):
    (folder / "site-packages").mkdir(parents=True, exist_ok=True)
    (folder / "site-packages" / "lib.py").write_text(LIBRARY)
    (folder / "helper.py").write_text("VALUES = {}\ndef get(name): return VALUES.get(name)\n")
    (folder / "main.py").write_text(script.source)


def breach(script):
    """How crossload breaks the rule on this script, if it does."""
    ours, fork = run(script, script.place, stock=False), run(script, "fork", stock=True)
    if ours.results is not None and ours.results == fork.results:
        return None
    # With no guard, stock's pools start workers for ever.
    is_doomed = "if True:" in script.source and script.place != "fork"
    stock = Outcome(None, "") if is_doomed else run(script, script.place, stock=True)
    if ours.results is not None:
        # Nothing shows whether a native object has changed, so that is announced instead.
        is_announced = (
            "later changes to it are not there" in ours.stderr and ".update(" in script.source
        )
        if ours.results == stock.results or fork.results is None or is_announced:
            return None
        return f"a third result: {ours.results}; fork {fork.results}; stock {stock.results}"
    if stock.results is not None and stock.results == fork.results:
        return f"it fails where stock gives fork's result:\n{ours.stderr[-1500:]}"
    is_stocks_error = (
        stock.results is None and ours.stderr.splitlines()[-1:] == stock.stderr.splitlines()[-1:]
    )
    if "crossload.CarryError" in ours.stderr or is_stocks_error or fork.results is None:
        return None
    return f"it fails without naming the cause:\n{ours.stderr[-1500:]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of the first script")
    parser.add_argument("--loaders", type=float, default=0.1, help="the share that imports torch")
    parser.add_argument("--keep", type=Path, help="where to leave the scripts that break the rule")
    arguments = parser.parse_args()
    seeds = range(arguments.seed, arguments.seed + arguments.count)
    scripts = [build(seed, arguments.loaders) for seed in seeds]
    failed = 0
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as threads:
        for seed, script, problem in zip(seeds, scripts, threads.map(breach, scripts), strict=True):
            if problem:
                failed += 1
                print(f"FAIL {script.label}\n{problem}\n", flush=True)
                if arguments.keep:
                    write(script, arguments.keep / str(seed))
    print(f"{len(scripts) - failed} passed, {failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
