"""Sizes, spans and moments, as people read them."""

from datetime import datetime, tzinfo

GIB = 1024
MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR


def span(seconds: float) -> str:
    """The two largest units, rounded down. The result is also a valid `--time`."""
    if 0 < seconds < 1:
        return f"{seconds:.2g} s"
    rest = max(0, int(seconds))
    parts: list[str] = []
    for length, name in ((DAY, "d"), (HOUR, "h"), (MINUTE, "min"), (1, "s")):
        count, rest = divmod(rest, length)
        if count or parts:
            parts.append(f"{count} {name}" if count else "")
    return " ".join(filter(None, parts[:2])) or "0 s"


def moment(time: float, zone: tzinfo | None) -> str:
    """A time for a sentence. No zone means this machine's."""
    local = datetime.fromtimestamp(time).astimezone(zone)
    return local.strftime("%Y-%m-%d %H:%M:%S %Z" if local.second else "%Y-%m-%d %H:%M %Z")


def iso(time: float | None, zone: tzinfo | None) -> str | None:
    if time is None:
        return None
    return datetime.fromtimestamp(time).astimezone(zone).isoformat(timespec="milliseconds")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
