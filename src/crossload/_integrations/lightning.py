"""Lightning: a module keeps its Trainer, which its `__getstate__` drops for checkpoints' sake."""

from .._shipping import instances
from .._shipping.registry import reduces

reduces(
    "lightning.pytorch.core.module.LightningModule", "pytorch_lightning.core.module.LightningModule"
)(instances.reduce_bare)
