"""What can go wrong that is no finding."""


class KvspecError(Exception):
    """Bad input, or an engine that kvspec cannot drive. The message is for the user."""


class Refused(Exception):
    """The engine rejects a config at start-up."""


class Unsupported(Exception):
    """The engine lacks a knob that the config uses, or would silently override it."""


def require_range(name: str, value: int, low: int, high: int) -> None:
    if not low <= value <= high:
        raise ValueError(f"{name} must be between {low:,} and {high:,}, not {value:,}")
