"""One device for the model, the batches and the transformers Trainer, decided as it is built.

`--device` comes first, then a `device=` that the script gave its model. Failing both, the Trainer
follows accelerate where the two disagree. A model that merely happens to be on the CPU has no say.
"""

import os
import sys
import weakref
from typing import Any

from .. import _options
from .._errors import CrossloadError
from .._notices import announce

_CACHED_DEVICE = ("_setup_devices", "__cached__setup_devices")


class _Models:
    """One for the process."""

    def __init__(self) -> None:
        self.requested: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self.of_trainer: dict[
            int, Any
        ] = {}  # While it is being built, and has not stored its model.


_models = _Models()


def _forced_device() -> Any:
    name, torch = _options.current().device, sys.modules["torch"]
    try:
        return name and torch.empty(0, device=name).device and torch.device(name)
    except Exception as error:
        raise CrossloadError(
            f"--device {name} cannot be used here: {str(error).splitlines()[0]}"
        ) from None


def init_encoder(original: Any, model: Any, *args: Any, **kwargs: Any) -> None:
    import inspect

    try:
        call = inspect.signature(original).bind(model, *args, **kwargs)
    except TypeError:
        return original(model, *args, **kwargs)
    requested = call.arguments.get("device")
    if (forced := _forced_device()) and not _agree(forced, requested):
        if requested is not None:
            announce(
                "forced encoder",
                f"--device {forced} overrides the script's device={str(requested)!r}",
            )
        call.arguments["device"] = requested = str(forced)
    original(*call.args, **call.kwargs)
    if requested is not None:
        _models.requested[model] = requested
    return None


def _agree(first: Any, second: Any) -> bool:
    """`cuda` agrees with `cuda:1`: each rank keeps its own."""
    if first is None or second is None:
        return False
    first, second = map(sys.modules["torch"].device, (first, second))
    return first.type == second.type and (
        None in (first.index, second.index) or first.index == second.index
    )


def _request_of(model: Any) -> Any:
    """Unless the script has moved the model since."""
    requested = _models.requested.get(model) if model is not None else None
    return model.device if requested is not None and _agree(requested, model.device) else None


def _decide(model: Any, arguments: Any) -> tuple[Any, str] | None:
    own, state = arguments.device, arguments.distributed_state
    accelerates = state.device if state is not None else own
    if forced := _forced_device():
        return next(
            (d for d in (own, accelerates) if _agree(forced, d)), forced
        ), "as --device asks"
    if state is None or state.num_processes > 1 or state.distributed_type != "NO":
        return None
    if getattr(arguments, "use_cpu", False) or os.environ.get("ACCELERATE_USE_CPU", "").lower() in (
        "1",
        "true",
    ):
        return sys.modules["torch"].device("cpu"), "as the training arguments ask"
    chosen = own if own.type != "cpu" else accelerates
    if (requested := _request_of(model)) is not None and not _agree(requested, chosen):
        if chosen.type not in ("cuda", "cpu"):
            return requested, "where the script put the model"
        if chosen.type == "cuda":
            announce(
                "cuda wins",
                f"the model was made with device={str(requested)!r}, "
                f"but the Trainer moves it to {chosen}, "
                f"as without crossload; pass --device {requested} to prevent that",
            )
    return chosen, "so that the Trainer and accelerate agree"


def _use(device: Any, arguments: Any) -> None:
    for name in _CACHED_DEVICE:
        if name in vars(arguments):
            vars(arguments)[name] = device
    state = sys.modules["accelerate.state"]
    for shared in (state.PartialState._shared_state, state.AcceleratorState._shared_state):
        if shared:
            shared["device"] = device
    if device.type != "cuda" or device.index is not None:
        arguments._n_gpu = min(arguments._n_gpu, int(device.type != "cpu"))
    if device.type == "cpu":
        arguments.dataloader_pin_memory = False


def create_accelerator(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    """The first thing that a Trainer does with its arguments, whoever built them."""
    arguments = trainer.args
    decision = _decide(
        _models.of_trainer.get(id(trainer), getattr(trainer, "model", None)), arguments
    )
    if decision is not None:
        device, reason = decision
        others = {
            str(d)
            for d in (arguments.device, getattr(arguments.distributed_state, "device", device))
            if not _agree(d, device)
        }
        if others:
            announce(
                f"device {device}",
                f"training on {device} rather than {' and '.join(sorted(others))}, {reason}",
            )
            _use(device, arguments)
    return original(trainer, *args, **kwargs)


def init_trainer(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> None:
    _models.of_trainer[id(trainer)] = args[0] if args else kwargs.get("model")
    try:
        original(trainer, *args, **kwargs)
    finally:
        del _models.of_trainer[id(trainer)]


def finish_arguments(original: Any, arguments: Any) -> None:
    """transformers picks "fork" by itself when it sees MPS. That is not the script's choice."""
    name = "dataloader_multiprocessing_context"
    was_unset = getattr(arguments, name, "") is None
    original(arguments)
    if was_unset and getattr(arguments, name) == "fork":
        announce(
            "mps fork", "starting workers fresh, not by the fork that transformers picks on MPS"
        )
        setattr(arguments, name, None)


def set_device(original: Any, state: Any) -> None:
    original(state)
    if (forced := _forced_device()) and not _agree(forced, state.device):
        state.device = forced
