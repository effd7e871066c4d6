"""Rewrite the list of libraries in docs/carried.md from the table of native objects."""

import re
from pathlib import Path

from crossload._recipes.native_objects import ROWS

PAGE = Path(__file__).resolve().parents[1] / "docs" / "carried.md"
HEAD = "| library | tried with | what is made again |\n| --- | --- | --- |\n"


def table():
    makers = {}
    for row in ROWS:
        makers.setdefault((row.library, row.versions), []).extend(row.makers.split())
    lines = (
        f"| {library} | {versions} | {', '.join(f'`{name}`' for name in names)} |\n"
        for (library, versions), names in makers.items()
    )
    return HEAD + "".join(lines)


if __name__ == "__main__":
    text = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(re.sub(rf"{re.escape(HEAD)}(\|.*\n)*", lambda _: table(), text), "utf-8")
