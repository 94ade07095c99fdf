"""`kvspec faults`."""

from itertools import groupby

from packaging.version import InvalidVersion, Version

from kvspec.engines.names import parse_engine
from kvspec.profiles.catalogue import WITNESSES, Fault, faults
from kvspec.spec.errors import KvspecError


def show(engine: str | None) -> None:
    name, release = _name_and_release(engine) if engine else (None, "")
    of_engine = [fault for fault in faults() if name in (None, fault.engine)]
    try:
        listed = [fault for fault in of_engine if not release or fault.is_in(release)]
    except InvalidVersion:
        raise KvspecError(f"the faults of {name} cannot be told for {release!r}; leave out the release") from None
    for each_engine, group in groupby(listed, lambda fault: fault.engine):
        its_faults = list(group)
        plausible = sum(fault.reach == "plausible" for fault in its_faults)
        print(f"{each_engine} {release}".strip() + f": {len(its_faults)} known, {plausible} plausible in a deployment")
        for fault in its_faults:
            print("", *_lines(fault), sep="\n")
        print()
    if not listed:
        print(f"No fault of {engine} is in the catalogue.")
    if release:
        _say_what_is_unknown(of_engine, release)
    if any(fault.witness for fault in listed):
        print(f"The witnesses are in {WITNESSES}, for `kvspec replay FILE ENGINE`.")


def _name_and_release(engine: str) -> tuple[str, str]:
    """A profile stands for its release."""
    parsed = parse_engine(engine)
    if parsed.name == "reference" and "-" in parsed.version:
        name, _, release = parsed.version.rpartition("-")
        return name, release
    return parsed.name, parsed.version


def _lines(fault: Fault) -> list[str]:
    details = {
        "reach": f"{fault.reach}. {fault.settings}",
        "grade": fault.grade,
        "connector": fault.connectors,
        "releases": fault.releases,
        "source": f"{fault.source[0].function} in {fault.source[0].file}",
        "cause": fault.cause,
        "upstream": " ".join(fault.upstream) or "no thread is known",
        "witness": ", ".join(filter(None, (fault.witness, fault.grown))),
    }
    heading = f"{fault.id} ({fault.harm}): {fault.title}"
    return [heading, *(f"  {label:10}{text}" for label, text in details.items() if text)]


def _say_what_is_unknown(of_engine: list[Fault], release: str) -> None:
    if later := sum(Version(release) < Version(fault.first_seen) for fault in of_engine):
        print(f"{later} more were first seen on later releases, and {release} may have them too.")
    if untried := sum(fault.is_in(release) and Version(release) > Version(fault.last_seen) for fault in of_engine):
        print(f"{untried} of those listed were last seen on an earlier release, and have not been tried on {release}.")
