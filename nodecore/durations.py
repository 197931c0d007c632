"""Parses and formats durations such as `90s` and `1h30m`."""

import re

_UNITS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for name in names.split()
}
_TERM = r"(\d{1,9}(?:\.\d{1,9})?)\s*([a-z]+)\s*"


def parse_duration(text: str) -> float:
    """Convert `90s`, `10 min` or `1h30m` to seconds. A number with no unit is an error."""
    text = text.strip().lower()
    terms = re.findall(_TERM, text) if re.fullmatch(f"(?:{_TERM})+", text) else []
    if not terms or any(unit not in _UNITS for _, unit in terms):
        if text.isdecimal():
            raise ValueError(f"a duration needs a unit, such as {text}s or {text}m")
        raise ValueError("expected a duration such as 90s, 10m or 2h")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in terms)
    if seconds <= 0:
        raise ValueError("a duration must be more than zero")
    return seconds


def format_duration(seconds: float) -> str:
    """Format with at most the two largest units: `45s`, `10m`, `2h5m`."""
    rest = max(0, round(seconds))
    parts: list[str] = []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, rest = divmod(rest, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"
