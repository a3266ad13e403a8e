"""From what a user calls a policy, to one that is ready to serve a site."""

import statistics
import threading
import time

import numpy as np

from gateway.config import Config
from gateway.core.records import Floats, Rule
from gateway.errors import PolicyError
from gateway.policy.actor import Actor
from gateway.policy.metadata import TrainedFor
from gateway.policy.names import Candidate, fetch

type Policy = Rule | Actor

_PROBES = 64
_PATIENCE_SECONDS = 5


def load_policy(config: Config, name: str | None = None) -> Policy:
    """A rule, a shipped policy or a file, by name; by default, the configuration's own."""
    return prepare(config, fetch(name) if name else configured(config))


def configured(config: Config) -> Candidate:
    return fetch(config.policy, config.file.parent)


def prepare(config: Config, candidate: Candidate, probe: bool = False) -> Policy:
    """Check that a candidate fits the site, and warm it up. Raises `PolicyError`.

    With `probe`, it must also answer a spread of states with numbers, and in good time.
    """
    if candidate.content is None:
        return Rule[candidate.name.upper()]
    try:
        actor = Actor(candidate.content, candidate.name)
        _require_fit(config, actor)
        actions, times_ns = _exercise(actor, _PROBES if probe else 2)
        if probe and not np.isfinite(actions).all():
            raise PolicyError("it answers with NaN or infinity")
        if probe and (typical_ns := statistics.median(times_ns)) > config.slot_ns / 2:
            raise PolicyError(f"it takes {typical_ns / 1e6:.1f} ms to answer, over half a slot")
    except PolicyError as error:
        raise PolicyError(f"policy {candidate.origin or candidate.name}: {error}") from None
    return actor


def resolve_policy(config: Config, policy: Policy | str) -> Policy:
    """Load a name, or check that a policy which is already loaded can serve the site."""
    if isinstance(policy, str):
        return load_policy(config, policy)
    if isinstance(policy, Actor):
        try:
            _require_fit(config, policy)
        except PolicyError as error:
            raise PolicyError(f"policy {policy.name}: {error}") from None
    elif not isinstance(policy, Rule):
        raise TypeError(f"a policy is a name, a Rule or an Actor, not {type(policy).__name__}")
    elif policy is Rule.ACTOR:
        raise PolicyError("Rule.ACTOR is not a policy; pass the actor itself")
    return policy


def policy_name(policy: Policy) -> str:
    return policy.name.lower() if isinstance(policy, Rule) else policy.name


def drift(config: Config, policy: Policy) -> list[str]:
    """The settings that a policy was trained for, and the site no longer has."""
    return [] if isinstance(policy, Rule) else policy.metadata.site.drift(TrainedFor.of(config))


def _require_fit(config: Config, actor: Actor) -> None:
    if conflicts := actor.metadata.site.conflicts(TrainedFor.of(config)):
        raise PolicyError(f"trained for {'; '.join(conflicts)}; retrain it for this site")


def _exercise(actor: Actor, count: int) -> tuple[list[Floats], list[int]]:
    """Its answers to an idle site, a full one and others between, and the time that each took."""
    states = np.random.default_rng(0).random((count, 1, len(actor.inputs)), np.float32)
    states[0], states[1] = 0, 1
    actions, times_ns = [], []
    limit = threading.Timer(_PATIENCE_SECONDS, actor.interrupt)
    limit.start()
    try:
        for state in states:
            started_ns = time.thread_time_ns()
            actions.append(actor.act(state))
            times_ns.append(time.thread_time_ns() - started_ns)
    finally:
        limit.cancel()
    return actions, times_ns


def admission_of(policy: Policy) -> list[list[float]] | None:
    """The weights by which it chooses what to release into a measured link, if it has any."""
    return None if isinstance(policy, Rule) else policy.metadata.admission
