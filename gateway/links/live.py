"""A link as the daemon sees it: asked for its capacity as each slot starts."""

import numpy as np

from gateway.config import Config
from gateway.links.models import capacity_model

_BLOCK_SLOTS = 256


class ModelledLink:
    """Follows a model or a trace. Drawing a block ahead keeps numpy out of most slots."""

    def __init__(self, config: Config) -> None:
        self._model = capacity_model(config.link, config.slot_ms)
        self._rng = np.random.default_rng()
        self._first = 0
        self._block: list[float] = []
        self.peak = self._model.peak
        self.mean = self._model.mean

    def capacity(self, slot: int) -> float:
        """The units that the link carries in the slot with this number."""
        if not 0 <= slot - self._first < len(self._block):
            self._first = slot
            self._block = self._model.draw(slot + np.arange(_BLOCK_SLOTS), self._rng).tolist()
        return self._block[slot - self._first]
