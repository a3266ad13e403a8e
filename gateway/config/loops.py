"""Finds classes that would be given back what they publish."""

import graphlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gateway.config.addresses import Broker
from gateway.config.topics import SITE, overlap, prefix_for

if TYPE_CHECKING:
    from gateway.config.schema import ClassConfig


def require_no_loop(classes: Sequence[ClassConfig], site: str | None, is_one_host: bool) -> None:
    """`site` is None if the receiver names it. `is_one_host` if egresses are opened on this one."""

    def feeds(sender: ClassConfig, taker: ClassConfig) -> bool:
        out, back = sender.egress, taker.ingress
        if not (isinstance(out, Broker) and isinstance(back, Broker) and out.is_same(back)):
            return False
        prefix = _as_filter(sender.topic_prefix or "", site)
        return (is_one_host or not out.is_local) and any(
            overlap(prefix + sent, wanted) for sent in sender.topics for wanted in taker.topics
        )

    feeders = {each.name: [one.name for one in classes if feeds(one, each)] for each in classes}
    try:
        graphlib.TopologicalSorter(feeders).prepare()
    except graphlib.CycleError as error:
        first, *rest = error.args[1]
        way = "".join(f"class {name!r}, and then " for name in rest[:-1])
        raise ValueError(
            f"classes[{first!r}]: messages would loop, as what it publishes matches the topics of "
            f"{way}the class itself; use another broker, or a topic_prefix that no filter matches"
        ) from None


def _as_filter(prefix: str, site: str | None) -> str:
    if site is not None:
        return prefix_for(prefix, site)
    return "/".join("+" if SITE in level else level for level in prefix.split("/"))
