"""The seam: a loader's iterator asks for `multiprocessing_context`, and is given crossload's.

Everyone else who asks gets what the script set, so nothing of crossload's is copied into another
loader, a checkpoint or a signature.
"""

import sys
from types import ModuleType
from typing import Any

from .. import _patches

serves_every_loader = False  # Otherwise only those that were given a crossload context.


def _is_ours(context: Any) -> bool:
    module = sys.modules.get("crossload._workers.context")
    return module is not None and isinstance(context, module.Context)


def _is_standard(context: Any) -> bool:
    return context is None or type(context).__module__ == "multiprocessing.context"


def join(dataloader: ModuleType) -> None:
    stock = vars(dataloader.DataLoader).get("multiprocessing_context")
    base = getattr(dataloader, "_BaseDataLoaderIter", None)
    if not isinstance(stock, property) or stock.fget is None or base is None:
        _patches.seam_moved("torch.utils.data.DataLoader.multiprocessing_context")
        return
    if stock.fget.__module__ == __name__:
        return
    read = stock.fget

    def multiprocessing_context(loader: Any) -> Any:
        chosen, caller = read(loader), sys._getframe(1)
        if caller.f_code.co_name != "__init__" or "Process" not in caller.f_code.co_names:
            return chosen
        is_wanted = serves_every_loader or getattr(loader, "_uses_crossload", False)
        iterator = caller.f_locals.get("self")
        if not isinstance(iterator, base) or not (
            _is_ours(chosen) or (is_wanted and _is_standard(chosen))
        ):
            return chosen
        from . import loader as loaders

        return loaders.context_for(loader, iterator, chosen, caller.f_code.co_names)

    _patches.replace(
        dataloader.DataLoader, "multiprocessing_context", stock.getter(multiprocessing_context)
    )
