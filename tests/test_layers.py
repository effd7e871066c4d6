"""Imports point one way, and only the top layers know of torch."""

import ast
import importlib.util

import pytest
from support import ROOT

PACKAGE = ROOT / "src" / "crossload"
LAYERS = """
    _errors _options _notices _patches _hooks _extensions _sources _os _host _shipping _mirror
    _transport _workers _torch _integrations _install _api _launch _doctor _check _cli
    pytest_plugin _startup __init__ __main__
""".split()
FILES = sorted(PACKAGE.rglob("*.py"))


def imports_of(file):
    package = ".".join(file.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.relative_to(PACKAGE).as_posix())
def test_a_file_imports_only_its_own_layer_and_those_beneath(file):
    rank = LAYERS.index(file.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    for name in imports_of(file):
        top, layer = [*name.split("."), ""][:2]
        if top == "crossload" and layer in LAYERS:
            assert LAYERS.index(layer) <= rank, name
        assert top != "torch" or rank >= LAYERS.index("_torch"), name
