"""Which path a site's uplink is simulated over, and what that leaves out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from gateway.config import Config
from gateway.config.links import BYTES_PER_MEGABIT, Link, MeasuredLink, RecordedLink
from gateway.traces.recording import Header, read_recording
from training.settings import DEEP_BUFFER_BYTES, MOST_LOSS, read_settings


@dataclass(frozen=True)
class ModelledPath:
    round_trip_ms: float
    buffer_bytes: int
    loss: float
    is_recorded: bool
    most_rate: float | None  # payload a second, if the link is measured


class _SiteWithPath(Config):
    """Keeps what would be lost as a link that can be drawn takes the place of the site's own."""

    path: ModelledPath = Field(exclude=True)


def path_of(config: Config) -> ModelledPath | None:
    """None for a site with no uplink, or whose path is neither stated nor recorded."""
    return config.path if isinstance(config, _SiteWithPath) else _find(config, config.link)


def with_link(config: Config, link: Link) -> Config:
    """The site with `link` in the place of its own, over the path that goes with that."""
    path = path_of(config) if link == config.link else _find(config, link)
    site = config.model_copy(update={"link": link})
    if path is None:
        return site
    fields: dict[str, Any] = dict(site) | {"path": path}
    found = _SiteWithPath.model_construct(**fields)
    found.__pydantic_private__ = site.__pydantic_private__
    return found


def describe_path(config: Config) -> Iterator[str]:
    if not config.uplink:
        return
    if not (path := path_of(config)):
        yield (
            "the simulation leaves out the path to the receiver, which is neither stated nor "
            "recorded, so delays, violations and missed packets are only those of the gateway's "
            "queues; under [training], write, say, path = { round_trip_ms = 60, loss = 0.001 }"
        )
        return
    yield (
        f"the path is simulated as {'recorded' if path.is_recorded else 'stated'}, under the "
        f"uplink's rate control: a round trip of {path.round_trip_ms:,.4g} ms, a buffer of "
        f"{path.buffer_bytes:,} bytes and {path.loss:.2%} loss; delays run to the receiver"
    )
    yield (
        "the path has no other traffic and no runs of loss, classes do not wait to share "
        "datagrams, and only recorded traffic is compressed"
    )
    if path.most_rate is None:
        yield "the link is not measured, so the path is taken to carry just its stated rate"
    if not config.uplink.dialled.is_quic:
        yield "TCP is simulated as QUIC without copies, which flatters it on a path with loss"
    header = _header_of(config.link)
    if header and not header.path and path.most_rate:
        yield "the recording has no path, and its capacity is what was sent, so the link is slower"


def _header_of(link: Link) -> Header | None:
    return read_recording(link.file).header if isinstance(link, RecordedLink) else None


def _find(config: Config, link: Link) -> ModelledPath | None:
    if not config.uplink:
        return None
    header, most_rate = _header_of(link), _most_rate(config)
    if stated := read_settings(config).path:
        figures = stated.round_trip_ms, stated.buffer_bytes, stated.loss
        return ModelledPath(*figures, is_recorded=False, most_rate=most_rate)
    if header and (found := header.path):
        buffer_bytes = found.buffer_bytes or DEEP_BUFFER_BYTES
        figures = found.round_trip_ms, buffer_bytes, min(found.loss, MOST_LOSS)
        return ModelledPath(*figures, is_recorded=True, most_rate=most_rate)
    return None


def _most_rate(config: Config) -> float | None:
    if isinstance(config.link, MeasuredLink):
        return config.link.max_mbps * BYTES_PER_MEGABIT
    return config.path.most_rate if isinstance(config, _SiteWithPath) else None
