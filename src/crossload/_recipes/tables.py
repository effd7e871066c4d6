"""PyTables: a node is found again in its reopened file."""

from typing import Any

import tables

from .._pickling import instances
from .._pickling.pickler import Pickler
from .._pickling.registry import Reduction, reduces


def _node(file: Any, path: str) -> Any:
    return file.get_node(path)


@reduces(tables.Node)
def _reduce_node(pickler: Pickler, node: Any) -> Reduction:
    return instances.guarded((_node, (node._v_file, node._v_pathname)), type(node))
