"""Each class's results, in the terms that every command reports."""

from dataclasses import dataclass
from typing import Protocol

from gateway.config import Config
from gateway.config.links import BYTES_PER_MEGABIT
from gateway.core.records import Drop, Records


@dataclass(frozen=True)
class ClassReport:
    """Rates are fractions, and received = sent + dropped + queued."""

    name: str
    received: int
    sent: int
    dropped: int
    queued: int
    deferred: int
    late: int
    drops: dict[str, int]
    active_slots: int
    violation_slots: int
    violation_rate: float
    budget: float | None
    missed_fraction: float
    mean_delay_ms: float
    sent_per_slot: float
    dropped_per_slot: float
    loss: float
    interventions: int
    missed: int
    max_missed: float | None
    keeps_budget: bool | None  # None for a class to which nothing is promised
    unconfirmed: int  # of those sent
    lapsed: int  # likewise: lost with a connection, and then too old to send again
    oldest_wait_ms: float


class Promised(Protocol):
    @property
    def allowed_missed(self) -> float | None: ...

    @property
    def budget(self) -> float | None: ...


def keeps_budget(each: Promised, violation_rate: float, missed_fraction: float) -> bool | None:
    """Whether both figures are within what the class was promised, if it was promised anything."""
    if each.allowed_missed is None:
        return None
    within_budget = each.budget is None or violation_rate <= each.budget
    return within_budget and missed_fraction <= each.allowed_missed


def summarise(config: Config, cores: Records) -> list[ClassReport]:
    """The totals of one or more cores, added up by class."""
    slots = max(1, int((cores["slots"] + cores["skipped_slots"]).sum()))
    reports = []
    for index, each in enumerate(config.classes):
        queues = cores["queues"][:, index]
        total = {key: queues["totals"][key].sum(0).tolist() for key in queues["totals"].dtype.names}
        dropped = sum(total["dropped"])
        violation_rate = total["violation_slots"] / max(1, total["active_slots"])
        missed_fraction = total["missed"] / max(1, total["received"])
        confirms = queues["confirms"].any()
        delay_ns = total["delivery_ns" if confirms else "delay_ns"]
        delivered = total["acknowledged" if confirms else "sent"]
        reports.append(
            ClassReport(
                name=each.name,
                received=total["received"],
                sent=total["sent"],
                dropped=dropped,
                queued=int((queues["packets"] + queues["behind"] - queues["repeats"]).sum()),
                deferred=total["deferred"],
                late=total["late"],
                drops={reason.name.lower(): total["dropped"][reason] for reason in Drop},
                active_slots=total["active_slots"],
                violation_slots=total["violation_slots"],
                violation_rate=violation_rate,
                budget=each.budget,
                missed_fraction=missed_fraction,
                mean_delay_ms=delay_ns / max(1, delivered) / 1e6,
                sent_per_slot=total["sent"] / slots,
                dropped_per_slot=dropped / slots,
                loss=each.weight * (dropped + total["deferred"]) / slots,
                interventions=total["interventions"],
                missed=total["missed"],
                max_missed=each.allowed_missed,
                keeps_budget=keeps_budget(each, violation_rate, missed_fraction),
                unconfirmed=int((queues["flying"] + queues["repeats"]).sum()),
                lapsed=total["lapsed"],
                oldest_wait_ms=int(queues["waited_ns"].max()) / 1e6,
            )
        )
    return reports


def describe_rate(config: Config, units_per_slot: float) -> str:
    per_second = units_per_slot * 1000 / config.slot_ms
    if config.link.counts_bytes:
        return f"{per_second / BYTES_PER_MEGABIT:,.4g} Mbit/s"
    return f"{per_second:,.6g} packets a second"
