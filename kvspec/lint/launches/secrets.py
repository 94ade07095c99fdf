"""Keeps the input's tokens and keys out of what is said about it."""

import re

HIDDEN = "[hidden]"

_NAMED = re.compile(
    r"""(?:token|api[-_]?key\w?|access[-_]key|secret\w*|password|credentials?)['"]?"""
    r"""(?:\s*[=:]\s*|\s+(?:-\s+|value:\s*)?)[\['"]*([^\s'",\]})\\-][^\s'",\]})\\]{5,})""",
    re.IGNORECASE,
)
_BY_SHAPE = re.compile(r"\b(?:hf_|sk-)[A-Za-z0-9]{16,}[\w-]*|(?<=://)[^/@\s]+(?=@)|(?<=\?)\w+=[^\s'\"]+")


def secrets_in(text: str) -> frozenset[str]:
    """Values that follow a name which sounds like a secret's."""
    return frozenset(value for value in _NAMED.findall(text) if not value.isdigit() and not value.startswith("$"))


def without(secrets: frozenset[str], text: str) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return _BY_SHAPE.sub(HIDDEN, text)
