"""Which keys can change while packets are queued."""

from gateway.config.schema import Config

# These shape the core's records.
_SCHEDULER_KEYS = ["slot_ms", "max_packet_bytes"]
_SCHEDULER_CLASS_KEYS = ["buffer_packets", "buffer_bytes"]
# These shape the daemon's sockets and files.
_DAEMON_KEYS = ["metrics", "state_dir", "ipc_mode", "plaintext", "history_minutes", "uplink"]
_DAEMON_CLASS_KEYS = ["ingress", "egress", "framing", "framing_out"]


def fixed_changes(old: Config, new: Config, scheduler_only: bool = False) -> list[str]:
    """The differences that need a new daemon or, with `scheduler_only`, a new `Scheduler`."""
    keys = _SCHEDULER_KEYS + ([] if scheduler_only else _DAEMON_KEYS)
    class_keys = _SCHEDULER_CLASS_KEYS + ([] if scheduler_only else _DAEMON_CLASS_KEYS)
    found = [key for key in keys if getattr(old, key) != getattr(new, key)]
    if old.unit != new.unit:
        found.append(f"link (from {old.unit} to {new.unit})")
    if old.link.overhead_bytes != new.link.overhead_bytes:
        found.append("link.overhead_bytes")
    if not scheduler_only and any(
        old.is_encrypted(e) != new.is_encrypted(e) for e in old.endpoints
    ):
        found.append("curve (which endpoints are encrypted)")
    if old.names != new.names:
        return [*found, "classes (their names or order)"]
    for was, now in zip(old.classes, new.classes, strict=True):
        changed = [key for key in class_keys if getattr(was, key) != getattr(now, key)]
        changed = [key.replace("framing_out", "egress_framing") for key in changed]
        found += [f"classes[{was.name!r}].{key}" for key in changed]
    return found
