"""`kvspec lint`."""

import sys
from collections import defaultdict
from pathlib import Path

from kvspec.cli import session
from kvspec.cli.interrupts import Interrupts
from kvspec.cli.live import live_progress
from kvspec.cli.outputs import Outputs, plain_console, show_part, write_files
from kvspec.engines.names import parse_engine
from kvspec.files.settings import load_settings
from kvspec.lint.assessment import Assessment
from kvspec.lint.client_script import client_script
from kvspec.lint.intake import Given
from kvspec.lint.launches.launch import Launch
from kvspec.lint.launches.reading import read_launches, typed_launch
from kvspec.lint.linting import DEFAULT_SECONDS, Linter
from kvspec.lint.releases import engines_for, installed_release, named_release
from kvspec.lint.reports import lint_json, lint_junit, worst
from kvspec.lint.text import Linted, lint_text
from kvspec.report.markdown import block
from kvspec.report.saved import DEFAULT_FOLDER, save
from kvspec.search.summary import Summary
from kvspec.spec.errors import KvspecError
from kvspec.spec.finding import Finding
from kvspec.subjects.backends import open_engine

EXIT_STATUS = session.EXIT_STATUS | {"refused": 1}


def lint(
    files: list[str],
    command: list[str],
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
    outputs = session.with_folder(outputs, load_settings(Path.cwd()))
    outputs.require_writable(*{Path(file).resolve() for file in files if file != "-"})
    planned = [each for launch in _launches(files, command) for each in _planned(launch, engine)]
    _assess(planned, given, seconds, seed)
    try:
        linted = [_saved(assessment, outputs.folder or DEFAULT_FOLDER) for _, assessment in planned]
        formats = ((outputs.json, lint_json), (outputs.junit, lint_junit))
        write_files({path: report(linted) for path, report in formats if path})
        outputs.append_to_summary(["\n\n## kvspec: lint", *(block(lint_text(each).split("\n")) for each in linted)])
    except OSError as error:
        raise KvspecError(f"cannot write the results: {error}") from error
    for each in linted:
        show_part(plain_console(), lint_text(each), each.assessment.summary.verdict.replace("refused", "violated"))
    return EXIT_STATUS[worst(linted).assessment.summary.verdict]


def _launches(files: list[str], command: list[str]) -> list[Launch]:
    if not files and not command:
        raise KvspecError("give files, `-` for standard input, or a command as in `kvspec lint -- vllm serve MODEL`")
    launches = []
    for file in dict.fromkeys(files):
        launches += (
            read_launches(sys.stdin.fileno(), "standard input") if file == "-" else read_launches(Path(file), file)
        )
    return launches + (typed_launch(command) if command else [])


def _planned(launch: Launch, engine: str | None) -> list[tuple[Launch, Assessment]]:
    if engine and (named := named_release(launch)):
        launch.notes.append(f"the input names the release {named}, and --engine takes its place")
    engines, assumed = ([engine], "") if engine else engines_for(launch, installed_release())
    return [(launch, Assessment(launch.name, Summary(each), assumed=[assumed] * bool(assumed))) for each in engines]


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


def _saved(assessment: Assessment, folder: Path) -> Linted:
    linted = Linted(assessment)
    for finding in (each for each in assessment.summary.findings if isinstance(each, Finding)):
        linted.saved.append(saved := save(finding, assessment.summary.engine, folder))
        if script := client_script(finding):
            linted.scripts[saved.path] = saved.path.with_name(f"{saved.path.stem}-client.py")
            write_files({linted.scripts[saved.path]: script})
    return linted
