"""A daemon's parts, and the changes that can be made to them while it runs."""

import logging
import threading
import time
from functools import partial
from pathlib import Path
from typing import Any

from gateway.config import Config, load_config
from gateway.config.changes import fixed_changes
from gateway.core.records import Rule
from gateway.daemon.handover import Handover
from gateway.daemon.selector import Selector
from gateway.daemon.storage import Storage
from gateway.daemon.wiring import build_loop
from gateway.errors import GatewayError, PolicyError
from gateway.links.live import capacity_range
from gateway.policy.actor import load_runtime
from gateway.policy.loading import Policy, drift, policy_name
from gateway.policy.names import Candidate
from gateway.ports.keys import read_keys
from gateway.ports.monitor import Monitor
from gateway.ports.mqtt.bridge import Bridge
from gateway.ports.sockets import Sockets
from gateway.scheduler.scheduler import Scheduler
from gateway.traces.recording import pack

log = logging.getLogger(__name__)

_STUCK_SIGHTINGS = 3


class Daemon:
    """Changes are prepared on the caller's thread, one at a time, and made between two slots."""

    def __init__(self, config: Config, folder: Path, sockets: Sockets) -> None:
        keys, self.bridge = read_keys(config), Bridge(config, sockets)
        capacity_range(config)  # a bad trace is found before anything is opened
        try:
            load_runtime()  # even under a rule, or the first swap would stall the loop
        except PolicyError as error:
            log.warning("only rules can run: %s", error)
        self.selector, far = Selector(folder), bool(config.uplink)
        confirms = [far or each.framing_out == "acknowledged" for each in config.classes]
        self.scheduler = Scheduler(config, Rule.STRICT, splits=far, confirms=confirms, logged=True)
        try:
            self.scheduler.use(self.selector.restore(config))
        except PolicyError as error:
            self.scheduler.fall_back(str(error))
        self.monitor = Monitor(config, keys, sockets)
        self.storage = Storage(folder, self.scheduler)
        self.loop = build_loop(self.scheduler, self.storage.logs, self.monitor, self.bridge)
        self.handover = Handover()
        self.started = time.monotonic()
        self.draining = False
        self.reloads = self.reload_refusals = 0
        self._changing, self._recording = threading.Lock(), threading.Lock()
        self._stuck = (0, 0)  # a slot, and how often the actor was seen running in it

    @property
    def config(self) -> Config:
        return self.scheduler.config

    def swap(self, candidate: Candidate) -> None:
        with self._changing:
            self._install(self.selector.swap(self.config, candidate))

    def rollback(self) -> None:
        with self._changing:
            self._install(self.selector.rollback(self.config))

    def watch_policy_file(self) -> None:
        with self._changing:
            self._install(self.selector.watch(self.config))

    def save_choice(self) -> None:
        with self._changing:
            self.selector.retry_saving()

    def reload(self) -> None:
        """Apply the configuration file as it is now, wholly or not at all."""
        with self._changing:
            try:
                self._reload()
            except GatewayError as error:
                self.reload_refusals += 1
                log.error("not reloaded: %s", error)
                raise

    def record(self, minutes: float | None = None) -> dict[str, Any]:
        """The history as a file. One is made at a time, which bounds the memory that takes."""
        with self._recording:
            found = self.loop.history.recording(self.config, self.scheduler.in_service, minutes)
            return {"content": pack(found), "seconds": found.seconds}

    def redial(self) -> None:
        for peers in self.monitor.endpoints:
            if peers.needs_redial:
                self.handover.call(partial(self.loop.disturb, peers.redial))

    def free_stuck_policy(self) -> None:
        """Interrupt an actor that several calls in a row have found at work on the same slot."""
        slot, policy = sum(self.loop.lateness.counts), self.scheduler.policy
        earlier = self._stuck[1] if self._stuck[0] == slot else 0
        self._stuck = (slot, earlier + 1 if self.scheduler.deciding else 0)
        if self._stuck[1] >= _STUCK_SIGHTINGS and not isinstance(policy, Rule):
            policy.interrupt()

    def _reload(self) -> None:
        old, new = self.config, load_config(self.config.file)
        fixed, keys = fixed_changes(old, new), read_keys(new)
        if old.curve and new.curve and self.monitor.keys != keys:
            fixed.append("curve (the gateway's key or the server's)")
        if fixed:
            raise GatewayError(f"{new.file}: a restart is needed to change {', '.join(fixed)}")
        take_up = self.loop.link.prepare(new)
        policy = self.selector.follow(new)
        self.handover.call(lambda: self.loop.retune(new, take_up))
        self.storage.retune(new)
        self.monitor.allow(keys)
        self._install(policy)
        self.reloads += 1
        log.info("reloaded %s", new.file)

    def _install(self, policy: Policy | None) -> None:
        if policy is None:
            return
        outgoing = self.scheduler.policy  # held so that this thread, not the loop, destroys it
        self.handover.call(lambda: self.scheduler.use(policy))
        self.selector.swaps += 1
        log.info("policy %s has replaced %s", policy_name(policy), policy_name(outgoing))
        if changes := drift(self.config, policy):
            log.warning("it is out of date: trained for %s", "; ".join(changes))
