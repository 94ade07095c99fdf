"""Gets a release's Python files from the user's index, and builds nothing."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile

from packaging.version import Version

from kvspec.engines.install.pip import PipFailed, pip
from kvspec.engines.install.store import Progress
from kvspec.spec.errors import KvspecError

# Only Python files are unpacked, so a Linux wheel serves on any machine.
WHEEL_PLATFORMS = [
    f"--platform=manylinux{tag}_x86_64" for tag in ("1", "2014", *(f"_2_{minor}" for minor in range(17, 45)))
]
_DOWNLOAD = ["download", "--no-deps", "--ignore-requires-python"]


def unpack_wheel(name: str, release: Version, folder: Path, progress: Progress, tags: Sequence[str] = ()) -> None:
    doing = f"downloading {name} {release}"
    progress(doing, None)
    with TemporaryDirectory(dir=folder) as downloads:
        arguments = [*_DOWNLOAD, "--only-binary=:all:", "--dest", downloads, *WHEEL_PLATFORMS, *tags]
        arguments.append(f"{name.lower()}=={release}")
        pip(arguments, f"get {name} {release}", lambda line: progress(f"{doing}: {line}", None))
        try:
            with ZipFile(next(Path(downloads).glob("*.whl"))) as wheel:
                members = [member for member in wheel.namelist() if ".so" not in Path(member).suffixes]
                for done, member in enumerate(members):
                    progress(f"unpacking {name} {release}", done / len(members))
                    wheel.extract(member, folder)
        except BadZipFile as error:
            raise KvspecError(f"the wheel of {name} {release} is damaged: {error}") from error


def unpack_sdist(name: str, release: Version, package: str, folder: Path, progress: Progress) -> None:
    """pip cannot just download one. It unpacks it, and stops when it finds the device's build tools missing."""
    progress(f"downloading the source of {name} {release}", None)
    with TemporaryDirectory(dir=folder) as scratch:
        arguments = [*_DOWNLOAD, "--no-build-isolation", "--check-build-dependencies", "--use-pep517", "--no-clean"]
        arguments += ["--no-binary=:all:", "--dest", scratch, f"{name}=={release}"]
        failure = PipFailed(f"the source of {name} {release} has no package {package}")
        try:
            pip(arguments, f"get {name} {release}", scratch=Path(scratch))
        except PipFailed as error:
            failure = error
        source = next(Path(scratch).glob(f"pip-download-*/*/{package}"), None)
        if source is None or ("build dependencies" not in str(failure) and not any(Path(scratch).glob("*.tar.gz"))):
            raise failure
        shutil.move(source, folder)
