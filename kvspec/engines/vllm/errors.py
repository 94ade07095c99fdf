"""vLLM's errors, as a user would want to read them."""

import re

from kvspec.harness.player import crash_of
from kvspec.harness.resources import shortage_behind


def plain(error: Exception) -> str:
    """The message alone, without what pydantic wraps around it."""
    if shortage := shortage_behind(error):
        raise shortage from None
    message = " ".join(str(error).partition(" [type=")[0].split())
    bare = re.sub(r"^\d+ validation errors? for \w+ (Value error,|Assertion failed,)?", "", message)
    return bare.strip() or crash_of(error).detail
