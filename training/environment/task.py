"""What a learner sees and is judged by: state, reward and costs, all scaled to the site."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gateway.config import ClassConfig, Config
from gateway.core.records import Floats, Records
from gateway.links.models import capacity_model
from gateway.policy.metadata import FeatureName, Metadata, Series, layout
from gateway.traces.arrivals import Profile, profiles, require_traffic
from training.settings import Settings
from training.simulation.inputs import simulated

_MOST_MISSED_SLOTS = 4


class Constraint(NamedTuple):
    """One figure that a class is promised."""

    owner: int  # the class
    counts: Literal["violation", "missed"]
    limit: float


class Task:
    """A site's learning problem. Episodes begin with `settle_slots` under a rule."""

    def __init__(
        self, config: Config, settings: Settings, settle_slots: int = 0, rare: Sequence[int] = ()
    ) -> None:
        """Classes that are too `rare` to be judged are always sent whole."""
        require_traffic(config, every_class=True)
        self.shares_waiting = settings.action == "waiting"
        self.config = simulated(config, guard=self.shares_waiting)
        self.settings, self.settle_slots = settings, settle_slots
        self.trim_rounds = settings.trim_rounds if self.shares_waiting else 0
        self._profiles = profiles(config)
        state = [
            Series(feature=feature, window=settings.window, scales=self._scales(feature))
            for feature in settings.features
        ]
        self.metadata = Metadata.of(
            config, state, settings.beta, by_claim=settings.by_claim, action=settings.action
        )
        self.inputs = layout(state)
        classes = config.classes
        budgeted = [index for index, each in enumerate(classes) if each.allowed_missed is not None]
        self.budgeted = budgeted if settings.multiplier_update != "never" else []
        self.constraints = [each for index in self.budgeted for each in self._promises(index)]
        # An action, with NaN for each number that is learned.
        self.fixed = np.full(len(classes), np.nan, np.float32)
        if self.shares_waiting:
            graces = np.ones_like(self.fixed)
            graces[budgeted], graces[list(rare)] = np.nan, -1
            self.fixed = np.concatenate([self.fixed, graces])
        self.learned = np.flatnonzero(np.isnan(self.fixed))
        self.unit_scales = np.array(self._scales("units"), np.float32)
        self.mean_units = np.array(
            [each.mean * _packet_units(config, each) for each in self._profiles], np.float32
        )
        self._weights = np.array([each.weight for each in classes])
        self._offered = np.array([each.mean for each in self._profiles])

    def reward(self, outcomes: Records) -> Floats:
        """For each run, by whichever measure the settings name."""
        by_loss = self.settings.reward == "loss"
        rewards = self._minus_loss(outcomes) if by_loss else self._throughput(outcomes)
        return np.asarray(self.settings.reward_scale * rewards, np.float32)

    def costs(self, outcomes: Records) -> Floats:
        """For each run and constraint: Eq. 6, or the packets missed over a mean slot's."""
        costs = np.empty((len(outcomes), len(self.constraints)), np.float32)
        for column, (owner, counts, _) in enumerate(self.constraints):
            cost = outcomes[counts][:, owner]
            if counts == "missed":
                cost = np.minimum(cost / max(self._offered[owner], 1), _MOST_MISSED_SLOTS)
                if self.config.classes[owner].budget is not None:
                    cost *= self.settings.missed_cost
            costs[:, column] = cost
        return costs

    def _promises(self, index: int) -> Iterator[Constraint]:
        each = self.config.classes[index]
        if each.budget is not None:
            yield Constraint(index, "violation", each.budget)
        if each.budget is None or self.settings.missed_cost:
            yield Constraint(index, "missed", each.allowed_missed or 0.0)

    def _minus_loss(self, outcomes: Records) -> NDArray[np.float64]:
        """Sent = arrived - lost - queue growth. So in the long run this ranks policies as
        throughput does, without the noise of the capacity draw.
        """
        usual = max(self._weights @ self._offered, self._weights.min())
        return np.asarray(-(outcomes["lost"] @ self._weights) / usual)

    def _throughput(self, outcomes: Records) -> NDArray[np.float64]:
        """Eq. 13-15, with C1 = C2 = C3 = 1, k0 = 2, and priority weights from D down to 1."""
        deadlines_ms = np.array([each.deadline_ms or np.inf for each in self.config.classes])
        overdue_ms = np.clip(outcomes["delay_ms"] - deadlines_ms, 0, 2 * deadlines_ms)
        overdue_ms[:, self.budgeted] = 0  # chi: a constrained class is left to its multiplier
        priorities = np.arange(len(deadlines_ms), 0, -1)
        utility = (outcomes["sent"] - overdue_ms - outcomes["lost"]) @ priorities
        return np.asarray(utility / max(1, priorities @ self._offered))

    def _scales(self, feature: FeatureName) -> list[float]:
        if feature == "capacity":  # Eq. 8
            return [max(1.0, capacity_model(self.config.link, self.config.slot_ms).peak)]
        pairs = zip(self.config.classes, self._profiles, strict=True)
        return [max(1.0, self._scale(feature, *pair)) for pair in pairs]

    def _scale(self, feature: FeatureName, each: ClassConfig, profile: Profile) -> float:
        config, size, most_arrivals = self.config, profile.packet_bytes, profile.most
        # Eq. 4's buffer, unless it is so large that no episode could fill it.
        most_backlog = min(
            each.buffer_packets,
            each.buffer_bytes / max(1, size),
            most_arrivals * (self.settle_slots + self.settings.episode_slots),
        )
        match feature:
            case "backlog" | "due":
                return most_backlog
            case "units":
                return most_backlog * _packet_units(config, profile)
            case "age":
                return 2 * (each.deadline_ms or self.settings.episode_slots * config.slot_ms)
            case "arrivals":
                return float(most_arrivals)
        return 1.0  # a violation is 0 or 1


def _packet_units(config: Config, profile: Profile) -> float:
    link = config.link
    return max(1, profile.packet_bytes + link.overhead_bytes) if link.counts_bytes else 1
