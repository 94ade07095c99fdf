"""Tells a machine that has run out of something from an engine that is at fault."""

import errno
import os

from kvspec.spec.errors import KvspecError

# torch, ZeroMQ, pip and native code pass on the C library's words, but not always its error number.
_SIGNS = {
    "memory": (
        "MemoryError",
        os.strerror(errno.ENOMEM),
        "std::bad_alloc",
        "memory allocation of",
        "failed to map segment",
    ),
    "disk space": (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), os.strerror(errno.EFBIG)),
    "file descriptors": (os.strerror(errno.EMFILE),),
    "memory or threads": ("can't start new thread",),
}


class OutOfResources(KvspecError):
    """It says nothing about the engine, so it is never a finding, a refusal or a reason to skip."""


def shortage_behind(error: BaseException | None) -> OutOfResources | None:
    """What ran out, if the error or one that led to it comes down to that."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, OutOfResources):
            return error
        if isinstance(error, MemoryError):
            return OutOfResources("out of memory")
        if shortage := shortage_in(str(error)):
            return shortage
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return None


def shortage_in(output: str) -> OutOfResources | None:
    """The same, for what a process printed before it failed."""
    for line in output.splitlines():
        for resource, signs in _SIGNS.items():
            if any(sign in line for sign in signs):
                return OutOfResources(f"out of {resource}: {line.strip()[:200]}")
    return None
