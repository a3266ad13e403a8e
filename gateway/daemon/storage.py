"""The queues in `state_dir`: each class's journal, those of classes that have gone, and crashes."""

import contextlib
import hashlib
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

_RUNNING = "running"  # an empty file, from each start to a clean stop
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
        self.crash_losses: dict[str, str] = {}
        if _RUNNING in names:
            losses = {each.name: _crash_loss(config, each) for each in config.classes}
            self.crash_losses = {name: loss for name, loss in losses.items() if loss}
        others = [each for each in names if each.endswith(_SUFFIX) and each not in folders]
        counts = {each: survey(Folder(self._root.path / each)).packets for each in others}
        self.strays = {
            unquote(k.removesuffix(_SUFFIX)): count for k, count in counts.items() if count
        }
        self._tell(config, crashed=_RUNNING in names)

    def note_start(self) -> None:
        try:
            self._root.append(_RUNNING, [])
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

    def _tell(self, config: Config, crashed: bool) -> None:
        if crashed:
            log.warning("the last run did not stop cleanly")
        for name, each in zip(config.names, self.logs, strict=True):
            if count := each.journal.restored_packets:
                log.info("class %r: %d packets are back from disk", name, count)
            if loss := self.crash_losses.get(name):
                log.warning("class %r may have lost %s", name, loss)
        for name, count in self.strays.items():
            log.warning(
                "%d packets of class %r, which the configuration no longer has, are kept in %s; "
                "bring the class back, or with the gateway stopped, rename or delete that folder",
                *(count, name, self._root.path / _folder_name(name)),
            )


def sync_ns(config: Config, each: ClassConfig) -> int | None:
    return round(config.sync_ms * 1e6) if each.is_on_disk else None


def _crash_loss(config: Config, each: ClassConfig) -> str | None:
    if each.framing == "acknowledged":  # its producers send again whatever was not safe
        return None
    return f"its last {config.sync_ms:g} ms of packets" if each.is_on_disk else "its queue"


def _folder_name(name: str) -> str:
    if len(quoted := quote(name, safe="")) > _LONGEST:
        quoted = f"{quoted[: _LONGEST - 17]}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return quoted + _SUFFIX
