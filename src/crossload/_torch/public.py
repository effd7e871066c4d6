"""`crossload.DataLoader`."""

from torch.utils import data


class DataLoader(data.DataLoader):
    """torch's DataLoader, with crossload's workers. It takes the same arguments."""

    __module__ = "crossload"
    _uses_crossload = True
