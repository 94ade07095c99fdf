"""Which release a launch is meant for."""

import re
from importlib import metadata
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from kvspec.engines.install.releases import VLLM, published
from kvspec.lint.launches.launch import Launch
from kvspec.lint.launches.logs import Log

_OWN_IMAGE = re.compile(r"(?:^|/)vllm-openai[\w-]*:([^@]+)")


def installed_release() -> str:
    try:
        return metadata.version("vllm").partition("+")[0]
    except metadata.PackageNotFoundError:
        return ""


def named_release(launch: Launch) -> str:
    """Only the tags of vLLM's own image are its releases."""
    tag = _OWN_IMAGE.search(launch.image)
    return launch.log.release or (tag[1] if tag else "")


class Choice(NamedTuple):
    engine: str
    assumed: str = ""
    is_guess: bool = False


def engines_for(launch: Launch, installed: str) -> list[Choice]:
    named = named_release(launch)
    version = _version(named)
    if version and not version.is_prerelease:
        release = str(VLLM.parse(version.public))
        return [Choice("vllm" if release == installed else f"vllm@{release}")]
    what = f"{named} is no release" if named else "the input names no release"
    if installed:
        # A plain command runs the vLLM that is here. An image or a log may be of any other.
        is_here = named.partition("+")[0] == installed or not (launch.image or launch.log != Log())
        return [Choice("vllm", f"{what}, so the installed vLLM {installed} was checked (--engine)", not is_here)]
    releases = [each for each in published(VLLM) if not each.is_prerelease]
    before = [each for each in releases if not version or each < version][-1:]
    after = [each for each in releases if version and each > version][:1]
    which = f"{before[0]} and {after[0]} on both sides were" if before and after else f"{[*before, *after][0]} was"
    return [Choice(f"vllm@{each}", f"{what}, so {which} checked (--engine)", True) for each in (*before, *after)]


def _version(named: str) -> Version | None:
    """A tag may end in the name of a CUDA version or an architecture. A build without git tags calls itself 0.1."""
    try:
        version = Version(re.sub(r"[-+].*", "", named))
    except InvalidVersion:
        return None
    return version if len(version.release) > 1 and version.release[:2] != (0, 1) else None
