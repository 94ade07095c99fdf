"""What the catalogue of faults says of a launch."""

from collections.abc import Iterator

from kvspec.profiles.catalogue import fault_named, faults
from kvspec.spec.config import Config
from kvspec.spec.features import features_of, options_of
from kvspec.spec.finding import Finding
from kvspec.spec.scenario import Scenario


def explain(finding: Finding, release: str) -> tuple[str, str]:
    """Why it happens, and what is known of other releases."""
    if not finding.fault or (fault := fault_named(finding.fault)).is_fixed_by(release):
        return "", ""
    fixed = fault.fixed_in and f"the first without this fault is {fault.fixed_in}"
    return fault.cause, ": ".join(filter(None, (fixed, fault.fix)))


def untried(config: Config, release: str) -> Iterator[str]:
    """Without a witness, nothing shows that the workloads would bring a fault about."""
    offered = features_of(Scenario(config, ())) | options_of(config) | {"abort", "preemption", "shared-item"}
    offered |= {"prefix-hit"} if config.prefix_cache else set()
    for fault in faults():
        if fault.engine != "vllm" or fault.witness or fault.harm == "waste" or not fault.is_in(release):
            continue
        cases = [case.needs for case in fault.benchmark] or [fault.needs]
        if any(all(need.startswith("not ") or offered & {*need.split("|")} for need in needs) for needs in cases):
            yield f"kvspec has no requests to try the known fault {fault.id}, which takes: {fault.settings}"
