"""Finds vLLM in the words of a command, behind whatever wraps it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from kvspec.engines.inquiries import UNSET
from kvspec.lint.launches.launch import Launch
from kvspec.lint.launches.shell import Shell
from kvspec.lint.launches.variables import Variables

_SERVER_MODULES = ("vllm.entrypoints.openai.api_server", "vllm.entrypoints.api_server")
_SHELLS = ("sh", "bash", "zsh", "dash")
_DOCKER_SWITCHES = re.compile(
    r"-[ditPq]+|--(rm|detach|interactive|tty|privileged|init|read-only|publish-all|quiet|replace|no-healthcheck"
    r"|oom-kill-disable|sig-proxy|use-api-socket)"
)
_RUN_NOTHING = ("echo", "printf", "pkill", "pgrep", "grep")
_ENGINE_IMAGE = re.compile(r"(?:vllm|sglang)(?!.*router)")


def script_launches(script: str, variables: Variables) -> list[Launch]:
    with variables.source.nested():
        commands = Shell(variables).commands(script)
        return [each for one in commands for each in command_launches(one.words, one.variables, f"line {one.line}")]


def command_launches(words: list[str], variables: Variables, place: str) -> list[Launch]:
    """`place` says where the command stands, should it not be understood."""
    source = variables.source
    if not words or words[0] in _RUN_NOTHING:
        return []
    for index, word in enumerate(words):
        program, rest = PurePosixPath(word).name, slice(index + 1, None)
        if assignment := re.fullmatch(r"([A-Z_][A-Z\d_]*)=(.*)", word, re.DOTALL):
            variables.values[assignment[1]] = [assignment[2]]
        elif program == "xargs":
            break
        elif program in ("docker", "podman", "nerdctl") and "run" in words[index + 1 : index + 3]:
            return _docker_run(words[words.index("run", index) + 1 :], variables, place)
        elif program in _SHELLS and (script := _after_dash_c(words[rest])):
            variables.values["@"] = script[2:]
            return script_launches(script[0], variables)
        elif program in ("vllm", "vllm.entrypoints.cli.main") and words[index + 1 : index + 2] == ["serve"]:
            return [Launch(words[index + 2 :], environment=variables.as_environment())]
        elif word in _SERVER_MODULES:
            return [Launch(_model_first(words[rest]), is_module=True, environment=variables.as_environment())]
    named = [word for word in words if word not in ("exec", "nohup", "sudo")]
    if named and (UNSET.fullmatch(named[0]) and named[1:2] in ([], ["serve"])):
        source.unread.append(f"{place} runs {named[0]}, which is not set")
    elif len(named) == 1 and PurePosixPath(named[0]).name in _SHELLS:
        source.unread.append(f"{place} has a shell run what it is sent")
    else:
        source.skip(place, " ".join(words))
    return []


def container_launches(
    image: str, entry: list[str], arguments: list[str], variables: Variables, place: str
) -> list[Launch]:
    """vLLM's own image runs the server unless it is given another entry point."""
    has_flags = any(word.startswith(("--model", "--max-model-len")) for word in arguments)
    is_engine = bool(_ENGINE_IMAGE.search(image)) or ("${" in image and has_flags)
    is_command = any(PurePosixPath(word).name in (*_SHELLS, "vllm", "python", "python3") for word in arguments[:1])
    if is_engine and "sglang" not in image and arguments and not entry and not is_command:
        launches = [Launch(_model_first(arguments), environment=variables.as_environment())]
    else:
        launches = command_launches([*entry, *arguments], variables, place)
    if is_engine and not launches:
        variables.source.unread.append(f"{place} runs an engine's image, and the input does not show its launch")
    return [replace(each, image=each.image or image) for each in launches]


def volume(text: str) -> dict[str, str]:
    host, *inside = text.split(":")
    return {inside[0]: host} if inside else {}


def _after_dash_c(words: list[str]) -> list[str]:
    """The script, its name and its arguments."""
    flags = (index for index, word in enumerate(words) if re.fullmatch(r"-[a-z]*c[a-z]*", word))
    rest = words[next(flags, len(words)) + 1 :]
    return rest[1:] if rest[:1] == ["--"] else rest


def _model_first(arguments: list[str]) -> list[str]:
    """The module takes `--model`, which some releases of `vllm serve` refuse."""
    for index, word in enumerate(arguments):
        if word.startswith("--model="):
            return [word.partition("=")[2], *arguments[:index], *arguments[index + 1 :]]
        if word == "--model" and arguments[index + 1 :]:
            return [arguments[index + 1], *arguments[:index], *arguments[index + 2 :]]
    return arguments


def _docker_run(words: list[str], outside: Variables, place: str) -> list[Launch]:
    inside = Variables(outside.source, {})
    mounts: dict[str, str] = {}
    entry: list[str] = []
    rest = iter(words)
    for word in rest:
        if _DOCKER_SWITCHES.fullmatch(word):
            continue
        if word.startswith("${") and any("vllm-openai" in each for each in words[words.index(word) + 1 :]):
            # A variable before the image holds more of Docker's own flags.
            inside.is_complete = False
        elif not word.startswith("-"):
            return [replace(each, mounts=mounts) for each in container_launches(word, entry, [*rest], inside, place)]
        else:
            flag, value = _flag_and_value(word, rest)
            name, has_value, content = value.partition("=")
            if flag in ("-e", "--env") and (has_value or name in outside.values):
                inside.values[name] = [content] if has_value else outside.values[name]
            elif flag == "--env-file":
                inside.is_complete = False
            elif flag in ("-v", "--volume"):
                mounts |= volume(value)
            elif flag == "--entrypoint":
                entry = value.split() or ["env"]
    outside.source.skip(place, " ".join(words))
    return []


def _flag_and_value(word: str, rest: Iterator[str]) -> tuple[str, str]:
    if not word.startswith("--") and len(word) > 2:
        return word[:2], word[2:].removeprefix("=")
    flag, is_joined, value = word.partition("=")
    return flag, value if is_joined else next(rest, "")
