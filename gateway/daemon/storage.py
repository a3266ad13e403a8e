"""The queues in `state_dir`: each class's journal, those of classes that have gone, and crashes."""

import contextlib
import hashlib
import json
import logging
from pathlib import Path
from urllib.parse import quote, unquote

from gateway.config import ClassConfig, Config
from gateway.scheduler.scheduler import Scheduler
from gateway.store.ages import read_clock
from gateway.store.folder import Folder
from gateway.store.journal import Journal
from gateway.store.keeper import KeptLog
from gateway.store.segments import survey

log = logging.getLogger(__name__)

_RUNNING, _DRAFT = "running", "running.new"  # it is there from each start to a clean stop
_SUFFIX, _LONGEST = ".queue", 200


class Storage:
    def __init__(self, state_dir: Path, scheduler: Scheduler) -> None:
        config, self._root = scheduler.config, Folder(state_dir / "queues")
        folders = [_folder_name(name) for name in config.names]
        self.logs = [
            KeptLog(
                *(scheduler.cores, scheduler.ring, index),
                Journal(Folder(self._root.path / folders[index]), read_clock),
                sync_ns(config, each),
            )
            for index, each in enumerate(config.classes)
        ]
        names = self._root.names()
        # What a crash may have cost each class. A class that it cannot have hurt is left out.
        self.crash_losses = self._noted_risks(config) if _RUNNING in names else {}
        for name, each in zip(config.names, self.logs, strict=True):
            if each.journal.restored.set_aside:
                self.crash_losses[name] = "a file that cannot be read, which has been set aside"
        others = [each for each in names if each.endswith(_SUFFIX) and each not in folders]
        counts = {each: survey(Folder(self._root.path / each)).packets for each in others}
        self.strays = {
            unquote(k.removesuffix(_SUFFIX)): count for k, count in counts.items() if count
        }
        self._tell(config, crashed=_RUNNING in names)

    def retune(self, config: Config) -> None:
        for each, kept in zip(config.classes, self.logs, strict=True):
            kept.sync_ns = sync_ns(config, each)
        self.note_risks(config)

    def note_risks(self, config: Config) -> None:
        """Leave word of what a crash would cost, for the run after it."""
        risks = {each.name: loss for each in config.classes if (loss := _risk(config, each))}
        try:
            self._root.remove(_DRAFT)
            self._root.append(_DRAFT, [json.dumps(risks).encode()])
            self._root.rename(_DRAFT, _RUNNING)
            self._root.sync()
        except OSError as error:
            log.error("cannot write %s: %s", self._root.path, error.strerror)
            for each in self.logs:
                if each.sync_ns is not None:
                    each.journal.problem = f"cannot write {self._root.path}: {error.strerror}"

    def note_stop(self) -> None:
        with contextlib.suppress(OSError):
            self._root.remove(_RUNNING)
            self._root.sync()

    def _noted_risks(self, config: Config) -> dict[str, str]:
        try:
            return dict(json.loads(self._root.read(_RUNNING)))
        except OSError, ValueError, TypeError:
            return dict.fromkeys(config.names, "packets")

    def _tell(self, config: Config, crashed: bool) -> None:
        if crashed:
            log.warning("the last run did not stop cleanly")
        for name, each in zip(config.names, self.logs, strict=True):
            if count := each.journal.restored_packets:
                log.info("class %r: %d packets are back from disk", name, count)
        for name, loss in self.crash_losses.items():
            log.warning("class %r may have lost %s", name, loss)
        for name, count in self.strays.items():
            log.warning(
                "%d packets of class %r, which the configuration no longer has, are kept in %s; "
                "bring the class back, or with the gateway stopped, rename or delete that folder",
                *(count, name, self._root.path / _folder_name(name)),
            )


def sync_ns(config: Config, each: ClassConfig) -> int | None:
    return round(config.sync_ms * 1e6) if each.is_on_disk else None


def _risk(config: Config, each: ClassConfig) -> str | None:
    if each.framing_in == "acknowledged":  # its producers send again whatever was not safe
        return None
    return (
        f"what was not yet synced (sync_ms is {config.sync_ms:g})"
        if each.is_on_disk
        else "its queue"
    )


def _folder_name(name: str) -> str:
    if len(quoted := quote(name, safe="")) > _LONGEST:
        quoted = f"{quoted[: _LONGEST - 17]}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return quoted + _SUFFIX
