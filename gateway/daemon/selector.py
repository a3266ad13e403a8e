"""Which policy should be in service: the configuration's, or the one that an operator swapped in.

Everything here may be slow, and none of it runs on the slot loop.
"""

import contextlib
import logging
import time
from collections.abc import Iterator
from pathlib import Path

from gateway.config import Config
from gateway.daemon.policy_store import Choice, Entry, PolicyStore
from gateway.errors import ConfigError, GatewayError, PolicyError
from gateway.policy.loading import Policy, configured, prepare
from gateway.policy.names import Candidate, locate, shipped_policies

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1


class Selector:
    """Each method returns a policy that is checked, warm and recorded, or changes nothing.

    A rule, or the configuration's policy, does not wait for a full disk: it is recorded later.
    """

    def __init__(self, folder: Path) -> None:
        self.choice: Choice | None = None
        self.swaps = self.refusals = 0
        self.unsaved: str | None = None  # why the last swap would not survive a restart
        self._store = PolicyStore(folder)
        self._unwritten: dict[Entry, Candidate] = {}  # of the choice's two, those still to be saved
        self._retry_at = 0.0
        self._basis: Entry | None = None
        self._last_seen: object = None
        self._last_read: object = None

    def restore(self, config: Config) -> Policy:
        """The policy to start with.

        Raises `PolicyError` if the saved one will not load, and `ConfigError` if the configuration
        newly names one that will not.
        """
        self._last_read = _signature(config)
        try:
            self.choice = self._store.read()
        except PolicyError:
            self._basis = _basis(config, None)
            raise
        self._basis = self.choice.basis if self.choice else None
        # New content under the same name has to pass what a running daemon would ask of it.
        known = self._basis is not None and self._basis.name == config.policy
        try:
            candidate = configured(config)
            if self._is_news(config, candidate):
                return self._adopt(config, candidate, prepare(config, candidate, probe=known))
        except PolicyError as error:
            if not known:
                raise ConfigError(f"{config.file}: {error}") from None
            self._note_refusal(error)
        assert self.choice is not None
        return prepare(config, self._store.fetch(self.choice.current))

    def swap(self, config: Config, candidate: Candidate) -> Policy:
        with self._counting_refusals():
            policy = prepare(config, candidate, probe=True)
        choice = self._choose(self._basis or _basis(config, None), candidate)
        try:
            self._save(choice, candidate)
        except GatewayError as error:
            if candidate.content is not None:
                raise
            self._save_later(choice, candidate)
            self.unsaved = str(error)
            log.warning("policy %s will not survive a restart yet: %s", candidate.name, error)
        return policy

    def rollback(self, config: Config) -> Policy:
        if self.choice is None or self.choice.previous is None:
            raise GatewayError("there is no earlier policy to roll back to")
        previous = self.choice.previous
        return self.swap(config, self._unwritten.get(previous) or self._store.fetch(previous))

    def retry_saving(self) -> None:
        """Save a choice that could not be saved when it was made, if it now can be."""
        if self.choice and self._unwritten and time.monotonic() >= self._retry_at:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            with contextlib.suppress(GatewayError):
                self._save(self.choice)
                log.info("policy %s has now been saved", self.choice.current.name)

    def follow(self, config: Config) -> Policy | None:
        """The configuration's policy, if that is another than when it was last taken up."""
        with self._counting_refusals():
            candidate = configured(config)
            if not self._is_news(config, candidate):
                return None
            return self._adopt(config, candidate, prepare(config, candidate, probe=True))

    def watch(self, config: Config) -> Policy | None:
        """Like `follow`, for a file that has changed and stayed so since the last call.

        A file that is still being written fails its checks, and is read again when it next changes.
        """
        before, self._last_seen = self._last_seen, _signature(config)
        if self._last_seen == self._last_read or self._last_seen != before:
            return None
        self._last_read = self._last_seen
        with contextlib.suppress(PolicyError):
            return self.follow(config)
        return None

    @contextlib.contextmanager
    def _counting_refusals(self) -> Iterator[None]:
        try:
            yield
        except PolicyError as error:
            self._note_refusal(error)
            raise

    def _is_news(self, config: Config, candidate: Candidate) -> bool:
        """Whether the configuration asks for another policy than it did.

        A shipped policy changes with an upgrade, which is nobody's wish to undo a swap.
        """
        before, choice = self._basis, self.choice
        is_upgrade = before and before.name == config.policy in shipped_policies()
        if is_upgrade and choice and choice.current != before:
            return False
        return _basis(config, candidate) != before

    def _adopt(self, config: Config, candidate: Candidate, policy: Policy) -> Policy:
        self._basis = _basis(config, candidate)
        choice = self._choose(self._basis, candidate)
        try:
            self._save(choice, candidate)
        except GatewayError as error:  # a restart finds it through the configuration all the same
            self._save_later(choice, candidate)
            self.unsaved = None
            log.warning("policy %s was not saved for rollback: %s", candidate.name, error)
        return policy

    def _save(self, choice: Choice, *new: Candidate) -> None:
        self._store.write(choice, [*self._unwritten.values(), *new])
        self.choice, self._unwritten, self.unsaved = choice, {}, None

    def _save_later(self, choice: Choice, candidate: Candidate) -> None:
        earlier = {key: each for key, each in self._unwritten.items() if key == choice.previous}
        self.choice, self._unwritten = choice, earlier | {choice.current: candidate}

    def _choose(self, basis: Entry, candidate: Candidate) -> Choice:
        entry, old = Entry.of(candidate), self.choice
        previous = old and (old.previous if old.current == entry else old.current)
        return Choice(basis=basis, current=entry, previous=previous)

    def _note_refusal(self, error: PolicyError) -> None:
        self.refusals += 1
        log.error("refused %s", error)


def _basis(config: Config, candidate: Candidate | None) -> Entry:
    """The configuration's `policy` and its content, which is read here if it is not given."""
    try:
        digest = (candidate or configured(config)).digest
    except PolicyError:
        digest = "0"
    return Entry(name=config.policy, digest=digest)


def _signature(config: Config) -> object:
    """Changes whenever the policy's file is rewritten, or renamed or linked over."""
    try:
        file = locate(config.policy, config.file.parent)
        found = file.stat() if file else None
    except OSError, PolicyError:
        return "missing"
    return found and (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
