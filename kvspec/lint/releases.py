"""Which release a launch is meant for."""

import re
from importlib import metadata

from packaging.version import InvalidVersion, Version

from kvspec.engines.install.releases import VLLM, published
from kvspec.lint.launches.launch import Launch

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


def engines_for(launch: Launch, installed: str) -> tuple[list[str], str]:
    """The engines to check, and what was assumed in choosing them."""
    named = named_release(launch)
    version = _version(named)
    if version and not version.is_prerelease:
        release = str(VLLM.parse(version.public))
        return ["vllm" if release == installed else f"vllm@{release}"], ""
    what = f"{named} is no release" if named else "the input names no release"
    if installed:
        return ["vllm"], f"{what}, so the installed vLLM {installed} was checked (--engine)"
    releases = [each for each in published(VLLM) if not each.is_prerelease]
    before = [each for each in releases if not version or each < version][-1:]
    after = [each for each in releases if version and each > version][:1]
    which = f"{before[0]} and {after[0]} on both sides were" if before and after else f"{[*before, *after][0]} was"
    return [f"vllm@{each}" for each in (*before, *after)], f"{what}, so {which} checked (--engine)"


def _version(named: str) -> Version | None:
    """A tag may end in the name of a CUDA version or an architecture. A build without git tags calls itself 0.1."""
    try:
        version = Version(re.sub(r"[-+].*", "", named))
    except InvalidVersion:
        return None
    return version if len(version.release) > 1 and version.release[:2] != (0, 1) else None
