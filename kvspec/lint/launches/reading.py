"""Tells what kind of text it is given, and reads the launches in it."""

import ast
import json
import re
import shlex
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import accumulate
from pathlib import Path, PurePosixPath

from kvspec.files.validation import read_file
from kvspec.lint.launches import pastes
from kvspec.lint.launches.commands import command_launches, script_launches
from kvspec.lint.launches.documents import documents_of, is_vllm_config
from kvspec.lint.launches.launch import Launch
from kvspec.lint.launches.limits import MAX_BYTES, MAX_DEPTH, MAX_LAUNCHES, MAX_SCRIPT, within_limits
from kvspec.lint.launches.logs import read_log, without_log
from kvspec.lint.launches.manifests import manifest_launches
from kvspec.lint.launches.python import Program
from kvspec.lint.launches.secrets import secrets_in, without
from kvspec.lint.launches.source import SIGN_OF_A_LAUNCH, Source
from kvspec.lint.launches.variables import Variables, from_outside
from kvspec.spec.errors import KvspecError

_FENCE = re.compile(r"^[ \t]*```.*$", re.MULTILINE)
_PYTHON = re.compile(r"^[^#\n]*\b(?:LLM|EngineArgs|AsyncEngineArgs)\(|^from vllm import .* as ", re.MULTILINE)
_SHELL = re.compile(r"\A\s*#!.*\b(?:ba|z|da)?sh\b|^python3? (?:- )?<<", re.MULTILINE)
_MANIFEST = re.compile(r"""^[ \t-]*['"]?(?:containers|services)['"]?\s*:|"containers":""", re.MULTILINE)
_BARE_CONFIG = "the-input.yaml"
"""What `--config` names where the input is vLLM's config file itself."""


def read_launches(file: Path | int, name: str, passed: Mapping[str, str] | None = None) -> list[Launch]:
    """`passed` holds the variables that the input may use."""
    source = Source(file.parent if isinstance(file, Path) else Path(), from_outside(passed or {}))

    def parse(content: bytes) -> list[Launch]:
        text = content.decode("utf-8-sig")
        return _read(lambda: _in_text(text, source), source, name)

    return read_file(file, parse, MAX_BYTES, name)


def typed_launch(words: list[str], passed: Mapping[str, str] | None = None) -> list[Launch]:
    """The shell has already made these words. A single one is a command in quotes."""
    source = Source(Path(), from_outside(passed or {}))

    def find() -> list[Launch]:
        if len(words) == 1:
            return _in_text(words[0], source)
        if any(word != pastes.repaired(word) for word in words):
            quoted = (word if pastes.has_typographic_quotes(word) else shlex.quote(word) for word in words)
            return _in_text(" ".join(quoted), source)
        source.secrets |= secrets_in(shlex.join(words))
        return command_launches(words, Variables.of(source, source.environment), "the command")

    try:
        return _read(find, source, "command")
    except ValueError as error:
        raise KvspecError(f"the command after --: {error}") from None


def _read(find: Callable[[], list[Launch]], source: Source, name: str) -> list[Launch]:
    def read() -> list[Launch]:
        try:
            return _completed(find(), source)
        except ValueError as error:
            raise ValueError(without(source.secrets, str(error))) from None

    launches = within_limits(read)
    if len(launches) == 1:
        return [replace(launches[0], name=name)]
    return [replace(each, name=f"{name}#{number} {each.name}".strip()) for number, each in enumerate(launches, 1)]


def _in_text(text: str, source: Source) -> list[Launch]:
    if "\0" in text:
        number = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"line {number} has a NUL character: it is damaged, or not UTF-8 text")
    text = pastes.plain_lines(text)
    log, rest = read_log(text.replace("\u00a0", " "), source), without_log(text)
    is_log = bool(log.keywords is not None or log.stats or log.numbers or log.release)
    launches = []
    if not is_log:
        # Only a log may have lines that are passed over.
        for line in set(text.splitlines()) - set(rest.splitlines()):
            source.skip("a line that looks like a log's", line)
    if not is_log or SIGN_OF_A_LAUNCH.search(rest) or "vllm-openai" in rest or _is_config(rest):
        if len(rest.strip()) > MAX_SCRIPT:
            raise ValueError(f"all but a server's log may have at most {MAX_SCRIPT:,} characters")
        source.secrets |= secrets_in(rest)
        launches = _in_markdown(rest, source)
    if log.keywords is not None or (is_log and not launches):
        launches.append(Launch(keywords=log.keywords or {}, is_server=log.is_server))
    return [replace(launch, log=log) for launch in launches] if is_log or rest != text else launches


def _in_markdown(text: str, source: Source) -> list[Launch]:
    """Blocks of code are read one by one. A config among them goes with the commands that name one."""
    parts = _FENCE.split(text)
    blocks = parts[1::2] or parts
    for prose in parts[::2] if len(parts) > 1 else ():
        source.skip("the text round the blocks of code", prose)
    launches = [each for block in blocks for each in _in_block(textwrap.dedent(block), source)]
    configs = [each for each in launches if each.config_path == _BARE_CONFIG]
    commands = [each for each in launches if each.config_path not in ("", _BARE_CONFIG)]
    if len(configs) == 1 and len({each.config_path for each in commands}) == 1:
        launches.remove(configs[0])
        source.add_file(commands[0].config_path, configs[0].config_text or "")
    return launches


def _in_block(pasted: str, source: Source) -> list[Launch]:
    text = pastes.repaired(pasted)
    if _SHELL.search(text):
        launches = _in_shell(text, source)
    elif _MANIFEST.search(text) or _is_config(text):
        launches = _in_yaml(text, source)
    elif _PYTHON.search(text):
        launches = _in_python(pastes.without_python_prompts(text), source)
    else:
        text = pastes.without_prompts(text)
        launches = _in_shell(text, source) or _in_shell(pastes.without_root_prompt(text), source)
    return [replace(each, notes=(pastes.NOTE,)) for each in launches] if pastes.needs_repair(pasted) else launches


def _is_config(text: str) -> bool:
    """By its first line, since it may be broken further down, which is then the error to give."""
    first = re.search(r"^(?![ \t]*(?:#|---|$)).*", text, re.MULTILINE)
    return bool(first and re.match(r"""\s*\{|['"]?[\w-]+['"]?:(\s|$)""", first[0]) and "vllm serve" not in text)


def _in_shell(text: str, source: Source) -> list[Launch]:
    return script_launches(text, Variables.of(source, source.environment))


def _in_yaml(text: str, source: Source) -> list[Launch]:
    documents = documents_of(text, source)
    if len(documents) == 1 and is_vllm_config(documents[0]):
        return [Launch(["--config", _BARE_CONFIG], config_text=text)]
    return list(manifest_launches(documents, source))


def _in_python(text: str, source: Source) -> list[Launch]:
    notebook_line = re.compile(r"^[!%].*", re.MULTILINE)
    source.skip("a notebook's shell command", "\n".join(notebook_line.findall(text)))
    try:
        program = Program(ast.parse(notebook_line.sub("", text)), source)
    except SyntaxError as error:
        raise ValueError(f"line {error.lineno or 1}: not valid Python: {error.msg}") from None
    environment = program.environment
    return [
        Launch(keywords=each, is_server=False, environment=environment.as_environment()) for each in program.engines()
    ]


def _completed(launches: list[Launch], source: Source) -> list[Launch]:
    """Adds what holds for the whole input."""
    if len(launches) > MAX_LAUNCHES:
        raise ValueError(f"one input may hold at most {MAX_LAUNCHES} launches")
    launches = [_with_config(replace(each, folder=source.folder), source) for each in launches]
    for name in source.files.keys() - {PurePosixPath(each.config_path).name for each in launches}:
        source.skip(name, "\n".join(source.files[name]))
    unread = tuple(dict.fromkeys(source.unread))[:MAX_LAUNCHES]
    if not launches:
        expected = "no `vllm serve`, vLLM image, `LLM(...)`, vLLM config or line of a server's log"
        raise ValueError(f"found no vLLM launch: {'; '.join(unread[:3]) or expected}")
    for launch in launches:
        _require_shallow([*launch.arguments, json.dumps(launch.keywords, default=str)])
    return [
        replace(
            each,
            environment=_own_variables(each),
            inputs=frozenset(source.opened | _model_files(each)),
            unread=unread,
            secrets=frozenset(source.secrets),
        )
        for each in launches
    ]


def _with_config(launch: Launch, source: Source) -> Launch:
    if not (path := launch.config_path):
        return launch
    name, text = PurePosixPath(path).name, launch.config_text
    if text is None and name in source.files:
        text, *others = sorted(source.files[name])
        if others:
            source.unread.append(f"the input has several files named {name}")
    elif text is None:
        # vLLM reads no other kind, and neither is an input to make kvspec read one.
        if not name.endswith((".yaml", ".yml")) or not (file := launch.find(path) or launch.find(name)):
            return launch
        text = read_file(file, lambda content: content.decode("utf-8-sig"), MAX_SCRIPT)
        source.opened.add(file)
    source.secrets |= secrets_in(text)
    try:
        documents = documents_of(text, source)
        if [type(document) for document in documents] != [dict]:
            raise ValueError("vLLM's config file must be one mapping of flags to values")
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    _require_shallow([json.dumps(documents[0])])
    turned_off = tuple(key for key, value in documents[0].items() if str(value).lower() == "false")
    return replace(launch, config_text=text, turned_off=turned_off)


def _require_shallow(texts: list[str]) -> None:
    for text in texts:
        depths = accumulate(1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", text))
        keys = text.partition("=")[0].count(".") if text.startswith("-") else 0
        if max(depths, default=0) + keys > MAX_DEPTH:
            raise ValueError(f"a value is nested more than {MAX_DEPTH} deep")


def _own_variables(launch: Launch) -> dict[str, str]:
    """vLLM's, without those that only this machine has."""
    foreign = from_outside({})
    return {
        name: value
        for name, value in launch.environment.items()
        if name.startswith("VLLM_") and value != foreign.get(name)
    }


def _model_files(launch: Launch) -> set[Path]:
    """Which word names a model is for the release's parser to say, so any word may."""
    text = " ".join([*launch.arguments, json.dumps(launch.keywords, default=str), launch.config_text or ""])
    places = filter(None, map(launch.find, {*launch.arguments, *re.findall(r"[\w./~+@-]+", text)}))
    files = (place / "config.json" if place.is_dir() else place for place in places)
    return {file for file in files if file.suffix == ".json" and file.is_file()}
