"""Tells what kind of text it is given, and reads the launches in it."""

import ast
import os
import re
import shlex
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dotenv import dotenv_values

from kvspec.files.validation import read_file
from kvspec.lint.launches.commands import command_launches, script_launches
from kvspec.lint.launches.launch import Launch
from kvspec.lint.launches.logs import LOG_LINE, read_log
from kvspec.lint.launches.manifests import documents_of, is_vllm_config, manifest_launches
from kvspec.lint.launches.python import Evaluator
from kvspec.lint.launches.secrets import secrets_in, without
from kvspec.spec.errors import KvspecError

MAX_BYTES = 64 * 2**20
MAX_SCRIPT = 2**20
"""Characters that are no lines of a log."""
MAX_LAUNCHES = 64

_TRACEBACK = "Traceback (most recent call last)"
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_FENCE = re.compile(r"^[ \t]*```.*$", re.MULTILINE)
_PYTHON = re.compile(r"^[^#\n]*\b(?:LLM|EngineArgs|AsyncEngineArgs)\(", re.MULTILINE)
_MANIFEST = re.compile(r"""^[\s-]*['"]?(?:containers|services)['"]?\s*:|"containers":""", re.MULTILINE)
_USER_AT_HOST = r"\[[^\]\n]*@[^\]\n]*\]|[\w.-]+@[\w.-]+[: ][^\n$#%]*"
_PROMPT = re.compile(rf"^(?:\(\S+\) )?(?:(?:{_USER_AT_HOST})[$#%]|[$%>\u276f]) ", re.MULTILINE)
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u201e\u00a0", '\'\'""" ', "\u200b\ufeff")
_DASH = re.compile(r"(?<![^\s'\"])-?[\u2013\u2014\u2212]+-?(?=([A-Za-z][\w-]*))")


def read_launches(file: Path | int, name: str) -> list[Launch]:
    folder = file.parent if isinstance(file, Path) else Path()
    launches = read_file(file, lambda content: _launches(content.decode("utf-8-sig"), folder), MAX_BYTES, name)
    return _named(launches, name)


def typed_launch(words: list[str]) -> list[Launch]:
    """The shell has already made these words. A single one is a command in quotes."""
    try:
        if len(words) == 1 or any(word != _repaired(word) for word in words):
            launches = _launches(" ".join(word if _needs_repair(word, words) else shlex.quote(word) for word in words))
        else:
            launches = _complete(list(command_launches(words, os.environ)), shlex.join(words), Path())
    except ValueError as error:
        raise KvspecError(f"the command after --: {error}") from None
    return _named(launches, "command")


def _needs_repair(word: str, words: list[str]) -> bool:
    return len(words) == 1 or word != word.translate(_TYPOGRAPHY)


def _named(launches: list[Launch], source: str) -> list[Launch]:
    if len(launches) == 1:
        return [replace(launches[0], name=source)]
    return [replace(each, name=f"{source}#{number} {each.name}".strip()) for number, each in enumerate(launches, 1)]


def _launches(text: str, folder: Path = Path()) -> list[Launch]:
    text = "\n".join(_COLOUR.sub("", text).splitlines())
    try:
        log, script = read_log(text.replace("\u00a0", " ")), LOG_LINE.sub("", text).partition(_TRACEBACK)[0]
        if log.keywords is not None:
            launches = [Launch(keywords=log.keywords, is_server=log.is_server)]
        elif len(script.strip()) > MAX_SCRIPT:
            raise ValueError(f"all but a server's log may have at most {MAX_SCRIPT:,} characters")
        else:
            launches = list(_in_any_kind(script, folder))
        if not launches and (log.stats or log.numbers or log.release):
            launches = [Launch()]
        return [replace(launch, log=log) for launch in _complete(launches, text, folder)]
    except ValueError as error:
        raise ValueError(without(secrets_in(text), str(error))) from None


def _complete(launches: list[Launch], text: str, folder: Path) -> list[Launch]:
    if not launches:
        raise ValueError(
            "found no vLLM launch: no `vllm serve`, vLLM image, `LLM(...)`, vLLM config or line of a server's log"
        )
    if len(launches) > MAX_LAUNCHES:
        raise ValueError(f"one input may hold at most {MAX_LAUNCHES} launches")
    return [replace(launch, folder=folder, secrets=secrets_in(text)) for launch in launches]


def _in_any_kind(text: str, folder: Path) -> Iterator[Launch]:
    """Blocks in Markdown are read one by one. A config among them goes with the command that names one."""
    blocks = _FENCE.split(text)
    found = [each for block in blocks[1::2] or blocks for each in _in_block(textwrap.dedent(block), folder)]
    configs = [each for each in found if each.is_bare_config]
    commands = [each for each in found if not each.is_bare_config and each.config_path]
    if len(configs) == 1 and commands:
        found.remove(configs[0])
        for command in commands:
            command.files[Path(command.config_path).name] = next(iter(configs[0].files.values()))
    yield from found


def _in_block(text: str, folder: Path) -> list[Launch]:
    repaired = _repaired(text)
    if (
        _PYTHON.search(repaired)
        and not _MANIFEST.search(text)
        and not text.startswith(("#!/bin/", "#!/usr/bin/env bash"))
    ):
        launches = _in_python(repaired)
    elif _MANIFEST.search(text) or _is_config(text):
        beside = {name: value or "" for name, value in dotenv_values(folder / ".env", encoding="utf-8-sig").items()}
        launches = list(manifest_launches(repaired, beside | os.environ))
    else:
        launches = _in_shell(_PROMPT.sub("", repaired), os.environ)
    note = "typographic quotes, dashes or spaces were read as plain ones; vLLM would not take them as they are"
    for launch in launches if re.sub("(?m)#.*", "", repaired) != re.sub("(?m)#.*", "", text) else ():
        launch.notes.append(note)
    return launches


def _repaired(text: str) -> str:
    """An editor makes one long dash of two hyphens. Only a flag of a few letters had a single one."""
    return _DASH.sub(lambda dash: "-" if len(dash[1]) < 4 else "--", text.translate(_TYPOGRAPHY))


def _is_config(text: str) -> bool:
    """It may be broken further down, which is then the error to give."""
    lines = [line for line in text.splitlines() if line.strip() and not line.lstrip().startswith(("#", "---"))]
    if not lines or not re.match(r"""\{|['"]?[\w-]+['"]?:(\s|$)""", lines[0]) or "vllm serve" in "".join(lines):
        return False
    with suppress(ValueError):
        return any(map(is_vllm_config, documents_of(text)))
    return True


def _in_shell(text: str, environment: Mapping[str, str]) -> list[Launch]:
    # After root's prompt, a command looks like a comment.
    as_root = re.sub(r"\A\s*# (?=(?:\w+=\S+ )*(?:vllm serve|docker run|python))", "", text)
    return list(script_launches(text, environment)) or list(script_launches(as_root, environment))


def _in_python(text: str) -> list[Launch]:
    if re.search(r"^>>> ", text, re.MULTILINE):
        text = "\n".join(re.findall(r"^(?:>>>|\.\.\.) ?(.*)", text, re.MULTILINE))
    try:
        tree = ast.parse(re.sub(r"(?m)^[!%].*", "", text))
    except SyntaxError as error:
        raise ValueError(f"line {error.lineno or 1}: not valid Python: {error.msg}") from None
    program = Evaluator(os.environ)
    return [Launch(keywords=each, is_server=False, environment=dict(program.assigned)) for each in program.calls(tree)]
