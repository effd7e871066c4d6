"""netCDF4: groups, variables and dimensions are found again in their reopened file."""

from typing import Any

import netCDF4

from .._pickling import instances
from .._pickling.pickler import Pickler
from .._pickling.registry import Reduction, reduces
from .native_objects import NETCDF_SWITCHES


def _member(group: Any, table: str, name: str, switches: dict[str, bool]) -> Any:
    member = getattr(group, table)[name]
    for switch, value in switches.items():
        getattr(member, NETCDF_SWITCHES[switch])(value)
    return member


@reduces(netCDF4.Variable)
def _reduce_variable(pickler: Pickler, variable: Any) -> Reduction:
    switches = {switch: getattr(variable, switch) for switch in NETCDF_SWITCHES}
    arguments = (variable.group(), "variables", variable.name, switches)
    return instances.guarded((_member, arguments), netCDF4.Variable)


@reduces(netCDF4.Dimension)
def _reduce_dimension(pickler: Pickler, dimension: Any) -> Reduction:
    arguments = (dimension.group(), "dimensions", dimension.name, dict[str, bool]())
    return instances.guarded((_member, arguments), netCDF4.Dimension)


@reduces(netCDF4.Group)
def _reduce_group(pickler: Pickler, group: Any) -> Reduction:
    return instances.guarded((_member, (group.parent, "groups", group.name, {})), netCDF4.Group)
