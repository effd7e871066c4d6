"""RDKit's pickle drops a molecule's properties and rounds its coordinates. A fork keeps both."""

from typing import Any

from rdkit.Chem import rdchem

from .._inspection import paths
from .._pickling import instances
from .._pickling.pickler import Pickler
from .._pickling.registry import Reduction, reduces

_EVERYTHING = rdchem.PropertyPickleOptions.AllProps | rdchem.PropertyPickleOptions.CoordsAsDouble


def _molecule(kind: Any, data: bytes) -> Any:
    molecule = kind.__new__(kind)
    if issubclass(kind, rdchem.RWMol):
        rdchem.RWMol.__init__(molecule, rdchem.Mol(data))
    else:
        rdchem.Mol.__init__(molecule, data)
    return molecule


def _add_attributes(molecule: Any, own: dict[str, Any]) -> None:
    paths.attributes(molecule).update(own)


@reduces(rdchem.Mol)
def _reduce_molecule(pickler: Pickler, molecule: Any) -> Reduction:
    if pickler.is_ordinary:  # Fork, or the start method that was asked for, pickles this too.
        return instances.reduce_as_asked(pickler, molecule)
    arguments = (type(molecule), molecule.ToBinary(_EVERYTHING))
    return _molecule, arguments, paths.attributes(molecule) or None, None, None, _add_attributes
