"""The examples in the docs work, and their links lead somewhere."""

import re
import runpy
import shlex
import sys

import pytest
from support import ROOT, Run

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [
        pytest.param(block, id=f"{page.stem}-{n}")
        for page in PAGES
        for n, block in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
        )
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples(script, code):
    run = script.write(code).run("spawn", stock=True)
    assert run.code == 0, run.stderr


@pytest.mark.parametrize("lines", blocks("sh"))
def test_command_examples(script, lines):
    script.write("from torch.utils.data import DataLoader\nlist(DataLoader([1]))", "train.py")
    for command, *words in filter(
        None, (shlex.split(line, comments=True) for line in lines.splitlines())
    ):
        assert command == "crossload"
        run = Run([sys.executable, "-m", command, *words], script.folder).finish()
        assert run.code == 0, run.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_list_of_libraries_is_the_tables():
    table = runpy.run_path(str(ROOT / "tools" / "library_table.py"))["table"]()
    assert table in (ROOT / "docs" / "carried.md").read_text(encoding="utf-8")
