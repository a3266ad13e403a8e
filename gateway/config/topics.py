"""MQTT's topics and filters (section 4.7 of MQTT 5), and the prefix that confines a site."""

import re
from urllib.parse import quote

SITE = "{site}"
MAX_TOPIC_BYTES = 65_535

# Control characters and non-characters, on which a broker may hang up (section 1.5.4).
_PLANE_ENDS = "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
_FORBIDDEN = re.compile(f"[+#\0-\x1f\x7f-\x9f\ufdd0-\ufdef{_PLANE_ENDS}]")


def is_topic(topic: bytes) -> bool:
    """Whether a message can be published to it."""
    try:
        return 0 < len(topic) <= MAX_TOPIC_BYTES and not _FORBIDDEN.search(topic.decode())
    except UnicodeDecodeError:
        return False


def check_filter(text: str) -> str:
    levels = text.split("/")
    names = [each for each in levels[: -1 if levels[-1] == "#" else None] if each not in ("+", "")]
    if len(text.encode()) > MAX_TOPIC_BYTES or not all(is_topic(name.encode()) for name in names):
        raise ValueError("should be an MQTT filter: + stands for a whole level, and # for the rest")
    if levels[0] == "$share":
        raise ValueError("a shared subscription would give the class only some of the messages")
    return text


def check_prefix(text: str) -> str:
    if not is_topic(text.encode()) or re.search("[{}]", text.replace(SITE, "")):
        raise ValueError(f"should be the start of a topic, with no + or #, and no field but {SITE}")
    if not text.endswith("/"):
        raise ValueError("should end with /, or a topic could run on into another site's prefix")
    return text


def prefix_for(template: str, site: str) -> str:
    """A name stays within its level, and no two are written alike: it is escaped as in a URL."""
    name = "".join(
        quote(each, errors="surrogateescape") if each in "%+#$" or not each.isprintable() else each
        for each in site
    )
    return template.replace(SITE, name.replace("/", "%2F"))


def covers(wide: str, narrow: str) -> bool:
    """Whether a filter matches a topic, or all that another filter does."""
    if narrow.startswith("$") and wide.startswith(("+", "#")):
        return False
    ours, theirs = wide.split("/"), narrow.split("/")
    for place, level in enumerate(ours):
        if level == "#":
            return True
        if place == len(theirs) or theirs[place] == "#" or level not in ("+", theirs[place]):
            return False
    return len(ours) == len(theirs)


def overlap(one: str, other: str) -> bool:
    """Whether some topic matches both filters."""
    if one.startswith("$") != other.startswith("$"):
        return False
    short, long = sorted([one.split("/"), other.split("/")], key=len)
    for pair in zip(short, long, strict=False):
        if "#" in pair:
            return True
        if pair[0] != pair[1] and "+" not in pair:
            return False
    return long[len(short) :] in ([], ["#"])
