"""What a learner sees and is judged by: state, reward and costs, all scaled to the site."""

import numpy as np
from numpy.typing import NDArray

from gateway.config import ClassConfig, Config
from gateway.core.records import Floats, Records
from gateway.links.models import capacity_model
from gateway.policy.metadata import FeatureName, Metadata, Series, TrainedFor, layout
from gateway.traces.arrivals import Profile, profiles, require_traffic
from training.settings import Settings
from training.simulation.inputs import simulated


class Task:
    """A site's learning problem. Its guard is off, so that a policy cannot learn to lean on it."""

    def __init__(self, config: Config, settings: Settings) -> None:
        require_traffic(config, every_class=True)
        self.config = simulated(config, guard=False)
        self.settings = settings
        self._profiles = profiles(config)
        state = [
            Series(feature=feature, window=settings.window, scales=self._scales(feature))
            for feature in settings.features
        ]
        self.metadata = Metadata(
            state=state, beta=settings.beta, by_claim=settings.by_claim, site=TrainedFor.of(config)
        )
        self.inputs = layout(state)
        classes = config.classes
        budgeted = [index for index, each in enumerate(classes) if each.allowed_missed is not None]
        self.budgeted = budgeted if settings.multiplier_update != "never" else []
        promised = [classes[index] for index in self.budgeted]
        # A class that has only `max_missed` may have any violation rate.
        self.budgets = np.array([np.inf if c.budget is None else c.budget for c in promised], float)
        self.max_missed = np.array([each.allowed_missed for each in promised], float)
        self.unit_scales = np.array(self._scales("units"), np.float32)
        self._weights = np.array([each.weight for each in classes])
        self._offered = np.array([each.mean for each in self._profiles])

    def reward(self, outcomes: Records) -> Floats:
        """For each run, by whichever measure the settings name."""
        by_loss = self.settings.reward == "loss"
        rewards = self._minus_loss(outcomes) if by_loss else self._throughput(outcomes)
        return np.asarray(self.settings.reward_scale * rewards, np.float32)

    def costs(self, outcomes: Records) -> Floats:
        """For each run and budgeted class: Eq. 6, and a charge for the packets that it hides.

        A class that has only `max_missed` pays for its missed packets alone.
        """
        outcomes, offered = outcomes[:, self.budgeted], self._offered[self.budgeted]
        missed = np.minimum(outcomes["missed"] / np.maximum(offered, 1), 4)
        both = outcomes["violation"] + self.settings.missed_cost * missed
        return np.asarray(np.where(np.isfinite(self.budgets), both, missed), np.float32)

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
            most_arrivals * self.settings.episode_slots,
        )
        match feature:
            case "backlog" | "due":
                return most_backlog
            case "units" if config.link.counts_bytes:
                return most_backlog * max(1, size + config.link.overhead_bytes)
            case "units":
                return most_backlog
            case "age":
                return 2 * (each.deadline_ms or self.settings.episode_slots * config.slot_ms)
            case "arrivals":
                return float(most_arrivals)
        return 1.0  # a violation is 0 or 1
