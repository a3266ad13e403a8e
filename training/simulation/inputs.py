"""What is simulated of a site, where its configuration and its recordings leave a choice."""

from collections.abc import Iterator
from pathlib import Path

from gateway.config import Config
from gateway.config.links import Link, MeasuredLink, RecordedLink, ReportedLink, TraceLink
from gateway.config.traffic import TraceTraffic
from gateway.errors import ConfigError
from gateway.traces.capacity import describe_capacity
from gateway.traces.files import Unusable, kind_of, reading
from gateway.traces.recording import Recording, read_recording
from gateway.traces.traffic import describe_traffic
from training.settings import read_settings
from training.simulation.paths import describe_path, with_link


def simulated(config: Config, guard: bool) -> Config:
    """The site with a link that can be drawn, and with its guard only if `guard`."""
    link = _recorded_link(config) or _stated_link(config)
    return with_link(config, link).model_copy(update={"guard": config.guard and guard})


def replaying(config: Config, file: Path) -> Config:
    """The site with all of its traffic, and its capacity, as they were in a recording."""
    with reading(file, "recording"):
        header = read_recording(file).header
        for key, recorded, here in [
            ("classes", header.classes, config.names),
            ("slot_ms", header.slot_ms, config.slot_ms),
            ("a link that counts", header.unit, config.unit),
        ]:
            if recorded != here:
                raise Unusable(f"it has {key} {recorded}, where {config.file} has {here}")
    traffic = TraceTraffic(model="trace", file=file)
    classes = [each.model_copy(update={"traffic": traffic}) for each in config.classes]
    return with_link(config, _link_in(file, config)).model_copy(update={"classes": classes})


def describe_inputs(config: Config) -> list[str]:
    """What a simulated site's traces hold, where they are only lower bounds, and its path."""
    lines = describe_traffic(config) + describe_capacity(config)
    if isinstance(config.link, RecordedLink):
        name, guessed = config.link.file.name, read_recording(config.link.file).guessed.mean()
        lines.append(f"{name}: the link's capacity is replayed from here too")
        if guessed:
            lines.append(
                f"{name}: the link was not full in {guessed:.0%} of slots, where its capacity "
                "is the last estimate, and may have been more"
            )
    traces = [each.traffic for each in config.classes] + [config.link]
    files = [each.file for each in traces if isinstance(each, TraceTraffic | TraceLink)]
    for file in dict.fromkeys(files):
        if kind_of(file) == "recording" and (recording := read_recording(file)).has_uplink:
            lines += [f"{file.name}: {line}" for line in _describe_results(recording, config)]
    return lines + list(describe_path(config))


def has_traced_traffic(config: Config) -> bool:
    return any(isinstance(each.traffic, TraceTraffic) for each in config.classes)


def has_traces(config: Config) -> bool:
    return isinstance(config.link, TraceLink) or has_traced_traffic(config)


def _describe_results(recording: Recording, config: Config) -> Iterator[str]:
    if not config.uplink:
        yield (
            "it was recorded with an uplink, and this site has none, so the replay leaves out the "
            "path to the receiver"
        )
    if recording.delay_ms is None or recording.missed is None:
        yield "its format has no delays; record again to see those to the receiver"
        return
    for column, name in enumerate(recording.header.classes):
        if offered := int(recording.packets[:, column].sum()):
            delays = recording.delay_ms[:, column]
            delays = delays[delays > 0]
            had = f"a mean slot delay of {delays.mean():,.1f} ms" if len(delays) else "no delivery"
            # Packets from before the first slot can be missed in it.
            missed = min(1.0, int(recording.missed[:, column].sum()) / offered)
            yield f"as recorded, to the receiver, {name} had {had}, and missed {missed:.2%}"


def _recorded_link(config: Config) -> Link | None:
    """Recorded traffic keeps the capacity that it met, unless `[link]` now describes another."""
    unknown = isinstance(config.link, ReportedLink | MeasuredLink)
    for each in config.classes:
        if isinstance(each.traffic, TraceTraffic):
            with reading(file := each.traffic.file, f"classes[{each.name!r}].traffic"):
                if kind_of(file) == "recording" and (
                    unknown or read_recording(file).is_of_link(config)
                ):
                    return _link_in(file, config)
    return None


def _link_in(file: Path, config: Config) -> RecordedLink:
    link = config.link
    return RecordedLink(
        source="trace", file=file, in_bytes=link.counts_bytes, overhead_bytes=link.overhead_bytes
    )


def _stated_link(config: Config) -> Link:
    link, stand_in = config.link, read_settings(config).link
    if not isinstance(link, ReportedLink | MeasuredLink):
        return link
    if stand_in is None or stand_in.counts_bytes != link.counts_bytes:
        suffix = "mbps" if link.counts_bytes else "pps"
        raise ConfigError(
            f"{config.file}: training.link: a {link.source} link cannot be simulated without a "
            f"recording (see `csac-train retrain`), or a stand-in that also counts {config.unit}; "
            "under [training], write, say, "
            f'link = {{ source = "uniform", min_{suffix} = 5, max_{suffix} = 20 }}'
        )
    overhead = stand_in.overhead_bytes or link.overhead_bytes
    return stand_in.model_copy(update={"overhead_bytes": overhead})
