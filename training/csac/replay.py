"""The experience replay buffer."""

import numpy as np

from training.environment.batch import Transitions


class Replay:
    """The latest `size` transitions."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self._size, self._rng = size, rng
        self._added = 0
        self._columns: list[np.ndarray] = []

    @property
    def held(self) -> Transitions:
        return Transitions(*(column[: self._added] for column in self._columns))

    def add(self, transitions: Transitions) -> None:
        if not self._columns:
            self._columns = [
                np.empty((self._size, *part.shape[1:]), np.float32) for part in transitions
            ]
        rows = (self._added + np.arange(len(transitions.states))) % self._size
        for column, part in zip(self._columns, transitions, strict=True):
            column[rows] = part
        self._added += len(rows)

    def sample(self, count: int) -> Transitions:
        rows = self._rng.integers(0, min(self._added, self._size), count)
        return Transitions(*(column.take(rows, 0) for column in self._columns))
