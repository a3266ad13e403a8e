"""The experience replay buffer."""

import numpy as np

from training.environment.batch import Transitions

_SPREAD_ROWS = 4_096
_KEPT_SHARE = 0.4
_IDLE_WEIGHT = 0.05  # beside 1 for a slot that leaves every buffer full


class Replay:
    """The latest `size` transitions, or with `favours_congestion`, mostly those that matter.

    Which are kept depends only on their state, so the critics' targets stay unbiased.
    """

    def __init__(
        self, size: int, rng: np.random.Generator, favours_congestion: bool = False
    ) -> None:
        self._size, self._rng, self._favours_congestion = size, rng, favours_congestion
        self._added = 0
        self._columns: list[np.ndarray] = []

    @property
    def held(self) -> Transitions:
        return Transitions(*(column[: self._added] for column in self._columns))

    def add(self, transitions: Transitions) -> None:
        if self._favours_congestion:
            transitions = self._thin(transitions)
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

    def spread(self) -> Transitions:
        """Some rows from all over, taken without touching the random numbers."""
        held = self.held
        return Transitions(*(each[:: 1 + len(held.states) // _SPREAD_ROWS] for each in held))

    def _thin(self, transitions: Transitions) -> Transitions:
        waiting, _, room, _ = transitions.demands.sum(-1).T
        excess = np.maximum(waiting - transitions.demands[:, -1, 0], 0)
        weights = _IDLE_WEIGHT + excess / room
        kept = self._rng.random(len(weights)) < _KEPT_SHARE * weights / weights.mean()
        kept[weights.argmax()] = True
        return Transitions(*(part[kept] for part in transitions))
