"""Congested sites drawn at random: 3 to 6 classes, 90% to 97% load, buffers of 1 to 2.5 slots."""

import numpy as np

SLOT_MS = 10


def draw_site(seed):
    """The text of a configuration. Everything that it does not state has its default."""
    rng = np.random.default_rng(seed)
    count, link_pps = rng.integers(3, 7), 10 ** rng.uniform(3.5, 4.7)
    swing, load = rng.uniform(0.1, 0.5), rng.uniform(0.90, 0.97)
    shares = rng.dirichlet([1.5, *[3] * (count - 1)])
    deadlines_ms = np.sort(rng.choice([10, 20, 20, 30, 30, 50, 100, 200], count))
    weights = np.sort(rng.choice([1, 1, 1, 2, 3, 5], count))[::-1]
    low, high = (round(link_pps * (1 + side * swing), -2) for side in (-1, 1))
    lines = ["[link]", 'source = "uniform"', f"min_pps = {low:.0f}", f"max_pps = {high:.0f}"]
    for index in range(count):
        rate = shares[index] * load * (low + high) / 2
        buffer = round(rng.uniform(1, 2.5) * link_pps * SLOT_MS / 1000)
        lines += [
            "\n[[classes]]",
            f'name = "class{index}"',
            f'ingress = "tcp://127.0.0.1:{5560 + index}"',
            f'egress = "tcp://127.0.0.1:{5570 + index}"',
            f"buffer_packets = {buffer}",
            f'when_full = "{rng.choice(["drop_newest", "drop_newest", "drop_oldest"])}"',
            f"deadline_ms = {deadlines_ms[index]}",
            f"weight = {weights[index]}",
            f"traffic = {{ {_traffic(rng, rate, index == 0 and shares[0] < 0.15)} }}",
        ]
        if index == 0 or (index < count - 1 and rng.random() < 0.6):
            lines.append(f"budget = {rng.choice([0.01, 0.02, 0.05] if index else [0.005, 0.01])}")
    return "\n".join([*lines, ""])


def _traffic(rng, rate, is_alarm):
    kind = "mmpp" if is_alarm else rng.choice(["poisson", "poisson", "mmpp", "periodic"])
    if kind != "mmpp":
        return f'model = "{kind}", rate_pps = {rate:.0f}'
    ratio = rng.uniform(3, 5) if is_alarm else rng.uniform(1.5, 2.5)
    burst_ms = round(rng.uniform(20, 100))
    normal_ms = round(burst_ms * rng.uniform(3, 8))
    normal = rate * (normal_ms + burst_ms) / (normal_ms + ratio * burst_ms)
    return (
        f'model = "mmpp", normal_pps = {normal:.0f}, burst_pps = {ratio * normal:.0f}, '
        f"mean_normal_ms = {normal_ms}, mean_burst_ms = {burst_ms}"
    )
