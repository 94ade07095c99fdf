"""Finds vLLM in the words of a command, behind whatever wraps it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import PurePosixPath

from kvspec.lint.launches.launch import Launch
from kvspec.lint.launches.shell import Shell

_SERVER_MODULES = ("vllm.entrypoints.openai.api_server", "vllm.entrypoints.api_server")
_DOCKER_SWITCHES = re.compile(
    r"-[ditPq]+|--(rm|detach|interactive|tty|privileged|init|read-only|publish-all|quiet|replace|no-healthcheck"
    r"|oom-kill-disable|sig-proxy|use-api-socket)"
)
_NOT_RUN = ("echo", "printf", "pkill", "pgrep", "grep")


def script_launches(script: str, inherited: Mapping[str, str]) -> Iterator[Launch]:
    shell = Shell(inherited)
    for words in shell.commands(script):
        own = {name: " ".join(value) for name, value in shell.variables.items()}
        for launch in command_launches(words, {**inherited, **own}):
            yield replace(launch, environment=own | launch.environment, files=shell.files | launch.files)


def command_launches(words: list[str], environment: Mapping[str, str]) -> Iterator[Launch]:
    if not words or words[0] in _NOT_RUN:
        return
    for index, word in enumerate(words):
        program, rest = PurePosixPath(word).name, words[index + 1 :]
        given = dict(each.split("=", 1) for each in words[:index] if re.match(r"[A-Z_]+=", each))
        if program in ("docker", "podman", "nerdctl") and "run" in rest[:2]:
            yield from _docker_run(rest[rest.index("run") + 1 :], environment)
        elif program in ("sh", "bash", "zsh") and (script := _script_of(rest)):
            yield from script_launches(script, environment)
        elif program in ("vllm", "vllm.entrypoints.cli.main") and rest[:1] == ["serve"]:
            yield Launch(rest[1:], environment=given)
        elif word in _SERVER_MODULES:
            yield Launch(_model_first(rest), is_module=True, environment=given)
        else:
            continue
        return


def container_launches(
    image: str, entry: list[str], arguments: list[str], environment: dict[str, str]
) -> Iterator[Launch]:
    """vLLM's own image runs the server unless it is given another entry point."""
    launches = list(command_launches([*entry, *arguments], environment))
    if not launches and not entry and arguments and ("vllm" in image or ("${" in image and _has_model(arguments))):
        launches = [Launch(_model_first(arguments))]
    return (replace(each, image=image, environment=environment | each.environment) for each in launches)


def _has_model(arguments: list[str]) -> bool:
    return any(word.startswith(("--model", "--max-model-len")) for word in arguments)


def _script_of(words: list[str]) -> str:
    flags = (index for index, word in enumerate(words[:-1]) if re.fullmatch(r"-[a-z]*c[a-z]*", word))
    return next((words[index + 1] for index in flags), "")


def _model_first(arguments: list[str]) -> list[str]:
    """The module takes `--model`, which some releases of `vllm serve` refuse."""
    for index, word in enumerate(arguments):
        if word.startswith("--model="):
            return [word.partition("=")[2], *arguments[:index], *arguments[index + 1 :]]
        if word == "--model" and arguments[index + 1 :]:
            return [arguments[index + 1], *arguments[:index], *arguments[index + 2 :]]
    return arguments


def _docker_run(words: list[str], outside: Mapping[str, str]) -> Iterator[Launch]:
    environment: dict[str, str] = {}
    mounts: dict[str, str] = {}
    entry: list[str] = []
    rest = iter(words)
    for word in rest:
        if not word.startswith("-"):
            arguments = list(rest)
            # A variable before the image holds more of Docker's own flags.
            if word.startswith("${") and any("vllm-openai" in each for each in arguments):
                yield from _docker_run([*words[: -len(arguments) - 1], *arguments], outside)
                return
            launches = container_launches(word, entry, arguments, environment)
            yield from (replace(launch, mounts=mounts) for launch in launches)
            return
        if _DOCKER_SWITCHES.fullmatch(word):
            continue
        flag, value = _flag_and_value(word, rest)
        name, has_value, content = value.partition("=")
        if flag in ("-e", "--env") and (has_value or name in outside):
            environment[name] = content if has_value else outside[name]
        elif flag in ("-v", "--volume"):
            mounts |= volume(value)
        elif flag == "--entrypoint":
            entry = value.split() or ["env"]


def _flag_and_value(word: str, rest: Iterator[str]) -> tuple[str, str]:
    if not word.startswith("--") and len(word) > 2:
        return word[:2], word[2:].removeprefix("=")
    flag, is_joined, value = word.partition("=")
    return flag, value if is_joined else next(rest, "")


def volume(text: str) -> dict[str, str]:
    host, *inside = text.split(":")
    return {inside[0]: host} if inside else {}
