"""Which keys can change while packets are queued."""

from gateway.config.links import MeasuredLink, ReportedLink
from gateway.config.schema import Config

# These shape the core's records.
_SCHEDULER_KEYS = ["slot_ms", "max_packet_bytes"]
_SCHEDULER_CLASS_KEYS = ["buffer_packets", "buffer_bytes"]
# These shape the daemon's sockets and files.
_DAEMON_KEYS = ["metrics", "state_dir", "ipc_mode", "plaintext", "history_minutes"]
_DAEMON_KEYS += ["uplink", "mqtt"]
_DAEMON_CLASS_KEYS = ["ingress", "egress", "framing", "framing_out", "topics", "topic_prefix"]


def fixed_changes(old: Config, new: Config, scheduler_only: bool = False) -> list[str]:
    """The differences that need a new daemon or, with `scheduler_only`, a new `Scheduler`."""
    keys = _SCHEDULER_KEYS + ([] if scheduler_only else _DAEMON_KEYS)
    class_keys = _SCHEDULER_CLASS_KEYS + ([] if scheduler_only else _DAEMON_CLASS_KEYS)
    found = [key for key in keys if getattr(old, key) != getattr(new, key)]
    if old.unit != new.unit:
        found.append(f"link (from {old.unit} to {new.unit})")
    if old.link.overhead_bytes != new.link.overhead_bytes:
        found.append("link.overhead_bytes")
    if not scheduler_only:
        endpoints = [*old.endpoints, *([old.uplink.dialled] if old.uplink else [])]
        if any(old.is_encrypted(each) != new.is_encrypted(each) for each in endpoints):
            found.append("curve (which endpoints are encrypted)")
        if _live_source(old) != _live_source(new):
            found.append("link (to or from a measured or reported one, or its endpoint)")
    if old.names != new.names:
        return [*found, "classes (their names or order)"]
    for was, now in zip(old.classes, new.classes, strict=True):
        changed = [key for key in class_keys if getattr(was, key) != getattr(now, key)]
        changed = [key.replace("framing_out", "egress_framing") for key in changed]
        found += [f"classes[{was.name!r}].{key}" for key in changed]
    return found


def _live_source(config: Config) -> object:
    link = config.link
    return link.endpoint if isinstance(link, ReportedLink) else isinstance(link, MeasuredLink)
