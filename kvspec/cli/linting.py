"""`kvspec lint`."""

import os
import re
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from kvspec.cli import outputs as outputs_module
from kvspec.cli import session
from kvspec.cli.interrupts import Interrupts
from kvspec.cli.live import live_progress
from kvspec.cli.outputs import Outputs, plain_console, show_part
from kvspec.engines.names import parse_engine
from kvspec.files.settings import load_settings
from kvspec.files.writing import check_outputs, write_atomically
from kvspec.lint.assessment import Assessment
from kvspec.lint.client_script import client_script
from kvspec.lint.intake import Given
from kvspec.lint.launches.launch import Launch
from kvspec.lint.launches.reading import read_launches, typed_launch
from kvspec.lint.linting import DEFAULT_SECONDS, Linter
from kvspec.lint.releases import Choice, engines_for, installed_release, named_release
from kvspec.lint.reports import lint_json, lint_junit, worst
from kvspec.lint.summary import Summary
from kvspec.lint.text import Linted, lint_text
from kvspec.report.markdown import block
from kvspec.report.saved import DEFAULT_FOLDER, save
from kvspec.spec.errors import KvspecError
from kvspec.spec.finding import Finding
from kvspec.subjects.backends import open_engine
from kvspec.subjects.verdict import About

EXIT_STATUS = outputs_module.EXIT_STATUS | {"refused": 1}


def lint(
    files: list[str],
    command: list[str],
    variables: list[str],
    engine: str | None,
    given: Given,
    seconds: float | None,
    seed: int,
    outputs: Outputs,
) -> int:
    seconds = DEFAULT_SECONDS if seconds is None else seconds
    session.require_seconds("--time", seconds)
    if engine is not None and parse_engine(engine).name != "vllm":
        raise KvspecError(f"lint takes a release of vLLM, as in --engine vllm@0.16.0, and not {engine}")
    if given.model_config and not given.model_config.exists():
        raise KvspecError(f"--model-config {given.model_config}: no such file or folder")
    outputs = outputs.with_folder(load_settings(Path.cwd()))
    launches = _launches(files, command, _passed(variables))
    inputs = {Path("/dev/stdin" if file == "-" else file) for file in files}.union(*(each.inputs for each in launches))
    if given.model_config:
        inputs |= {given.model_config, given.model_config / "config.json"}
    check_outputs([outputs.json, outputs.junit, outputs.summary], inputs, [outputs.folder])
    planned = [each for launch in launches for each in _planned(launch, engine)]
    if given.model_config and len({_model_of(launch) for launch in launches} - {""}) > 1:
        for _, assessment in planned:
            assessment.missing.append("the launches name several models, and --model-config is that of one")
    _assess(planned, given, seconds, seed)
    linted = [Linted(assessment) for _, assessment in planned]
    try:
        for each in linted:
            _save(each, outputs.folder or DEFAULT_FOLDER)
        for path, report in ((outputs.json, lint_json), (outputs.junit, lint_junit)):
            if path:
                write_atomically(path, report(linted))
        outputs.append_to_summary(["\n\n## kvspec: lint", *(block(lint_text(each).split("\n")) for each in linted)])
    except OSError as error:
        raise KvspecError(f"cannot write the results: {error}") from error
    finally:
        for each in linted:
            show_part(plain_console(), lint_text(each), each.assessment.summary.verdict.replace("refused", "violated"))
    return EXIT_STATUS[worst(linted).assessment.summary.verdict]


def _passed(variables: list[str]) -> dict[str, str]:
    passed = {}
    for name, has_value, value in (each.partition("=") for each in variables):
        if not has_value and name not in os.environ:
            raise KvspecError(f"--env {name}: no such variable is set")
        passed[name] = value if has_value else os.environ[name]
    return passed


def _launches(files: list[str], command: list[str], passed: dict[str, str]) -> list[Launch]:
    if not files and not command:
        raise KvspecError("give files, `-` for standard input, or a command as in `kvspec lint -- vllm serve MODEL`")
    launches = []
    for file in dict.fromkeys(files):
        if file == "-":
            launches += read_launches(sys.stdin.fileno(), "standard input", passed)
        else:
            launches += read_launches(Path(file), file, passed)
    return launches + (typed_launch(command, passed) if command else [])


def _model_of(launch: Launch) -> str:
    named = re.search(r"(?m)^model: *['\"]?([^\s'\"]+)", launch.config_text or "")
    first = next((word for word in launch.arguments[:1] if not word.startswith("-")), "")
    return str(launch.keywords.get("model") or first or (named[1] if named else ""))


def _planned(launch: Launch, engine: str | None) -> list[tuple[Launch, Assessment]]:
    if engine and (named := named_release(launch)):
        launch = replace(
            launch, notes=(*launch.notes, f"the input names the release {named}; --engine takes its place")
        )
    planned = []
    for choice in [Choice(engine)] if engine else engines_for(launch, installed_release()):
        assessment = Assessment(launch.name, Summary(choice.engine))
        (assessment.missing if choice.is_guess else assessment.assumed).extend(filter(None, [choice.assumed]))
        planned.append((launch, assessment))
    return planned


def _assess(planned: list[tuple[Launch, Assessment]], given: Given, seconds: float, seed: int) -> None:
    """Each release starts once. What is done stays when a later launch is interrupted or cannot be run."""
    by_engine, done = defaultdict(list), []
    for launch, assessment in planned:
        by_engine[assessment.summary.engine].append((launch, assessment))
    try:
        with Interrupts().handled(), live_progress() as progress:
            for engine, launches in by_engine.items():
                with open_engine(engine, frozenset(), progress) as target:
                    for launch, assessment in launches:
                        Linter(target, given, progress, seconds, seed).assess(launch, assessment)
                        done.append(id(assessment))
    except (KeyboardInterrupt, KvspecError) as error:
        if isinstance(error, KvspecError) and not done:
            raise
        for assessment in (each for _, each in planned if id(each) not in done):
            assessment.missing, assessment.faults = [f"stopped early: {str(error) or 'interrupted'}"], []
            assessment.conclude()


def _save(linted: Linted, folder: Path) -> None:
    assessment = linted.assessment
    for finding in (each for each in assessment.summary.findings if isinstance(each, Finding)):
        linted.saved.append(saved := save(finding, About(assessment.summary.engine), folder))
        if script := client_script(finding):
            linted.scripts[saved.path] = saved.path.with_name(f"{saved.path.stem}-client.py")
            write_atomically(linted.scripts[saved.path], script)
