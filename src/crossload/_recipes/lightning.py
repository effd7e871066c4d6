"""Lightning: a module keeps its Trainer, which its `__getstate__` drops for checkpoints' sake."""

from .._pickling import instances
from .._pickling.registry import reduces

reduces(
    "lightning.pytorch.core.module.LightningModule", "pytorch_lightning.core.module.LightningModule"
)(instances.reduce_bare)
