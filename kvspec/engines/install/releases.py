"""The releases of an engine that kvspec drives."""

from dataclasses import dataclass
from functools import cache

from packaging.version import InvalidVersion, Version

from kvspec.engines.install.distributions import WHEEL_PLATFORMS
from kvspec.engines.install.pip import pip
from kvspec.spec.errors import KvspecError


@dataclass(frozen=True)
class Releases:
    title: str
    oldest: Version
    example: str
    tags: tuple[str, ...] = ()
    """What pip needs in order to take its wheels, whatever Python runs here."""

    def parse(self, text: str) -> Version:
        try:
            release = Version(text)
        except InvalidVersion:
            example = f"{self.title.lower()}@{self.example}"
            raise KvspecError(f"{text!r} is not a {self.title} release; write it as in {example}") from None
        if release < self.oldest:
            raise KvspecError(f"{self.title} {release} is too old: kvspec drives {self.oldest} and later")
        # 0.16 and 0.16.0 are one release, and get one folder.
        is_short = len(release.release) == 2 and str(release) == release.base_version
        return Version(f"{release}.0") if is_short else release

    def between(self, first: str, last: str) -> list[str]:
        """Both ends are included."""
        low, high = self.parse(first), self.parse(last)
        if low >= high:
            raise KvspecError(f"a range goes from an older release to a newer one, not from {low} to {high}")
        return [str(release) for release in sorted({low, high, *published(self)}) if low <= release <= high]


@cache
def published(releases: Releases) -> list[Version]:
    """Those on the user's index, oldest first."""
    arguments = ["index", "versions", "--ignore-requires-python", "--only-binary=:all:", *WHEEL_PLATFORMS]
    lines = pip(
        [*arguments, *releases.tags, releases.title.lower()], f"list {releases.title}'s releases", lambda _: None
    )
    listed = (name for line in lines if line.startswith("Available") for name in line.partition(":")[2].split(","))
    return sorted(release for release in map(Version, listed) if release >= releases.oldest)


VLLM = Releases("vLLM", Version("0.9.1"), "0.16.0")
SGLANG = Releases("SGLang", Version("0.5.15"), "1.0.1", ("--python-version=3.11",))
TRANSFORMERS = Releases("transformers", Version("5.19.0"), "5.27.1")
BY_ENGINE = {"vllm": VLLM, "sglang": SGLANG, "transformers": TRANSFORMERS}
