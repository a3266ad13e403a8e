"""What a learner sees and is judged by: state, reward and costs, all scaled to the site."""

import numpy as np

from gateway.config import ClassConfig, Config
from gateway.config.traffic import MmppTraffic
from gateway.core.records import Floats, Records
from gateway.links.models import capacity_model
from gateway.policy.metadata import FeatureName, Metadata, Series, Site, layout
from gateway.traffic.models import require_traffic
from training.settings import Settings, simulated


class Task:
    """A site's learning problem. Its guard is off, so that a policy cannot learn to lean on it."""

    def __init__(self, config: Config, settings: Settings) -> None:
        require_traffic(config, every_class=True)
        self.config = simulated(config, guard=False)
        self.settings = settings
        state = [
            Series(feature=feature, window=settings.window, scales=self._scales(feature))
            for feature in settings.features
        ]
        self.metadata = Metadata(state=state, beta=settings.beta, site=Site.of(config))
        self.inputs = layout(state)
        classes = config.classes
        self.budgeted = [index for index, each in enumerate(classes) if each.budget is not None]
        self.budgets = np.array([classes[index].budget for index in self.budgeted], float)
        weights = np.array([each.weight for each in classes])
        offered = np.array([_mean_pps(each) for each in classes]) * config.slot_ms / 1000
        self._penalties = settings.reward_scale * weights / max(weights @ offered, weights.min())

    def reward(self, outcomes: Records) -> Floats:
        """In place of Eq. 13: minus each run's weighted losses.

        Sent = arrived - lost - queue growth, so in the long run this ranks policies as throughput
        does, without the noise of the capacity draw.
        """
        return np.asarray(-(outcomes["lost"] @ self._penalties), np.float32)

    def costs(self, outcomes: Records) -> Floats:
        """Eq. 6, for each run and budgeted class: 1 if the slot was a violation."""
        return np.asarray(outcomes["violation"][:, self.budgeted], np.float32)

    def active(self, outcomes: Records) -> Floats:
        """For each run and budgeted class, 1 if the slot counts towards its violation rate."""
        return np.asarray(outcomes["active"][:, self.budgeted], np.float32)

    def _scales(self, feature: FeatureName) -> list[float]:
        if feature == "capacity":  # Eq. 8
            return [max(1.0, capacity_model(self.config.link, self.config.slot_ms).peak)]
        return [max(1.0, self._scale(feature, each)) for each in self.config.classes]

    def _scale(self, feature: FeatureName, each: ClassConfig) -> float:
        config, size = self.config, each.traffic.packet_bytes if each.traffic else 0
        peak = _peak_pps(each) * config.slot_ms / 1000
        most_arrivals = peak + 4 * peak**0.5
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


def _mean_pps(each: ClassConfig) -> float:
    return each.traffic.mean_pps if each.traffic else 0.0


def _peak_pps(each: ClassConfig) -> float:
    if isinstance(each.traffic, MmppTraffic):
        return max(each.traffic.normal_pps, each.traffic.burst_pps)
    return _mean_pps(each)
