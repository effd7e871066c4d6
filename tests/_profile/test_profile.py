"""`crossload profile` reports however the script ends, and its page keeps names as text."""

import json
import sys

import pytest
from support import METHODS, Run

pytestmark = pytest.mark.slow

LOOP = """
import time
from torch.utils.data import DataLoader
def download(index):
    time.sleep(0.3 if index == 5 else 0.02)  # <script>alert(1)</script>
class Rows:
    def __len__(self):
        return 40
    def __getitem__(self, index):
        return download(index) or index
Rows.__name__ = "<img src=x>\\x1b[2J"
if __name__ == "__main__":
    for step, batch in enumerate(DataLoader(Rows(), 2, num_workers=int(sys.argv[1]))):
        if step == 12 and sys.argv[2] == "crash":
            raise KeyError("mine")
"""


def profile(script, *words):
    files = ["--json", "report.json", "--html", "report.html"]
    command = [sys.executable, "-m", "crossload", "profile", *files, *words]
    run = Run(command, script.folder, METHODS[-1]).finish()
    return run, json.loads((script.folder / "report.json").read_text())


@pytest.mark.parametrize(
    ("words", "code", "steps"),
    [(["--steps", "10", "main.py", "2", ""], 0, 10), (["main.py", "0", "crash"], 1, 13)],
)
def test_a_loop_that_waits_for_storage(script, words, code, steps):
    run, report = profile(script.write(LOOP), *words)
    (loader,) = report["loaders"]
    assert (run.code, report["version"], report["steps"]) == (code, 1, steps)
    assert (loader["bottleneck"], loader["hot_lines"][0]["function"]) == ("io", "download")
    assert loader["slowest_samples"][0]["index"] == 5
    assert report["advice"] and (loader["workers"] or "--workers" in report["advice"][0]["flags"])
    page = (script.folder / "report.html").read_text(encoding="utf-8")
    assert "<svg" in page and "&lt;img" in page and "<img" not in page and "<script" not in page
    assert "crossload profile:" in run.stderr and "\x1b" not in run.stderr


def test_a_script_with_no_loader_and_a_file_that_cannot_be_written(script):
    run, report = profile(script.write("sys.exit(3)"), "main.py")
    assert (run.code, report["loaders"], report["advice"]) == (3, [], [])
    command = [sys.executable, "-m", "crossload", "profile", "--json", "no/r.json", "main.py"]
    run = Run(command, script.folder).finish()
    assert run.code == 2 and "cannot write" in run.stderr
