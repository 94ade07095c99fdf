"""`kvspec export`."""

import re
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from kvspec.cli import session
from kvspec.cli.live import live_progress
from kvspec.cli.outputs import Outputs
from kvspec.engines.launching import launch
from kvspec.engines.names import EngineName, parse_engine, registered_engines
from kvspec.engines.vllm.given import flags_given
from kvspec.files.scenarios import load_scenario
from kvspec.files.settings import load_settings
from kvspec.files.writing import write_atomically
from kvspec.report.bug_report import Sighting, bug_report
from kvspec.report.words import printable, title
from kvspec.spec.errors import KvspecError
from kvspec.spec.features import features_of
from kvspec.spec.finding import Finding
from kvspec.standalone.writer import standalone_test
from kvspec.subjects.backends import Target, open_engine, quietly, resolve_engine

_FOR_A_DIFFERENCE = "To write a difference as Markdown, run `kvspec diff A B --replay SCENARIO --summary FILE`"


def export(path: Path, engine: str | None, folder: Path | None) -> None:
    scenario, settings = load_scenario(path), load_settings(Path.cwd())
    outputs = Outputs(folder=folder).with_folder(settings)
    outputs.check([path])
    name = session.engine_name(engine, settings)
    if parse_engine(name).name == "reference":
        raise KvspecError("the reference has no upstream to report to; name a real engine, as in vllm@0.16.0")
    if parse_engine(name).name in registered_engines():
        raise KvspecError(f"an exported test runs without kvspec, and the adapter of {name} imports it")
    with live_progress() as progress, open_engine(name, features_of(scenario), progress) as target:
        result = target.examine(scenario)
        if not result.finding:
            outcome = ": ".join(filter(None, [result.verdict, result.reason]))
            raise KvspecError(printable(f"{path} has no finding on {name} ({outcome}). {_FOR_A_DIFFERENCE}"))
        files = exported_files(result.finding, resolve_engine(name), target)
    print(printable(title(result.finding)))
    for file, text in files.items():
        destination = Path(outputs.folder or "", file)
        write_atomically(destination, text)
        print(printable(f"wrote {destination}"))


def exported_files(finding: Finding, engine: EngineName, target: Target) -> dict[str, str]:
    """The bug report and the test, by their names. These end in a digest, so that no export overwrites another."""
    # An exception's text can name files, and their folders are nobody else's business.
    message = re.sub(r"(?<![\w/.:])/(?:[^\s/'\"]+/)+", ".../", finding.violation.message)
    finding = replace(finding, violation=replace(finding.violation, message=message))
    is_of_vllm = engine.name.startswith("vllm")
    is_a_plugin = is_of_vllm and (engine.name != "vllm" or engine.settings)
    description = f"{target.description}, running {finding.run.layout.scheduler}" if is_a_plugin else target.description
    test = standalone_test(finding, engine, launch(engine, quietly), description)
    stem = f"{re.sub(r'[^a-z0-9]+', '_', finding.key.lower())[:100]}_{sha256(test.encode()).hexdigest()[:8]}"
    limits = map(finding.run.layout.quote, ("block_size", "max_model_len", "token_budget", "max_running"))
    flags = flags_given(target.backend, finding.scenario.config) if is_of_vllm else list(limits)
    seen = Sighting(engine, description, flags)
    return {f"{stem}.md": bug_report(finding, seen, f"test_{stem}.py"), f"test_{stem}.py": test}
