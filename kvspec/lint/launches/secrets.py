"""Keeps the input's tokens and keys out of what is said about it."""

import re
from collections.abc import Iterable

HIDDEN = "[hidden]"

_NAMES = r"(?:token|api[-_]?key\w?|access[-_]key|secret\w{0,20}|passw(?:or)?d|credentials?)"
SECRET_NAME = re.compile(rf"{_NAMES}$", re.IGNORECASE)
_NAMED = re.compile(
    rf"""{_NAMES}['"]?(?:\s*[=:]\s*|\s+(?:-\s+|value:\s*)?)[\['"]*([^\s'",\]}})\\-][^\s'",\]}})\\]{{5,}})""",
    re.IGNORECASE,
)
_BY_SHAPE = re.compile(r"\b(?:hf_|sk-)[A-Za-z0-9]{16,}[\w-]*|(?<=://)[^/@\s]+(?=@)|(?<=\?)\w+=[^\s'\"]+")


def secrets_in(text: str) -> set[str]:
    """Values that follow a name which sounds like a secret's."""
    return {value for value in _NAMED.findall(text) if not value.isdigit() and not value.startswith("$")}


def without(secrets: Iterable[str], text: str) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return _BY_SHAPE.sub(HIDDEN, text)
