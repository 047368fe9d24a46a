"""Durations and moments, as people write them. A mistake is a `ValueError`."""

import re
from datetime import datetime

from turnkeep.actors.contracts.limits import DAY
from turnkeep.actors.contracts.settings import zone_named

UNITS = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3_600.0),
    **dict.fromkeys(("d", "day", "days"), DAY),
    **dict.fromkeys(("w", "week", "weeks"), 7 * DAY),
}
NUMBER = r"(?:\d+(?:\.\d+)?|\.\d+)"
DURATION_PART = re.compile(rf"({NUMBER})\s*([a-z]+)\s*")
LONGEST_DURATION_TEXT = 100


def read_duration(written: str) -> float:
    """Seconds, from text such as "90", "10m" or "1h 30m"."""
    plain = written.strip().lower()
    if len(plain) <= LONGEST_DURATION_TEXT:
        if re.fullmatch(NUMBER, plain):
            return float(plain)

        parts = DURATION_PART.findall(plain)
        if parts and not DURATION_PART.sub("", plain) and all(unit in UNITS for _, unit in parts):
            return sum(float(number) * UNITS[unit] for number, unit in parts)

    raise ValueError(f'{written[:40]!r} is not a duration. Write seconds, or text like "30s", "10m" or "2d".')


def read_moment(written: str, timezone: str | None) -> float:
    """A Unix time. `timezone` is for a text that has no offset."""
    try:
        moment = datetime.fromisoformat(written.strip().upper())
    except ValueError:
        raise ValueError(f"{written[:40]!r} is not a time. Write one like 2030-01-31T09:00.") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone_named(timezone))).timestamp()
