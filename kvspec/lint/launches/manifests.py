"""Launches in YAML: Kubernetes, Compose, and vLLM's own config file."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import yaml

from kvspec.lint.launches.commands import container_launches, volume
from kvspec.lint.launches.launch import BARE_CONFIG, Launch
from kvspec.lint.launches.shell import Shell, unset

_CONFIG_KEY = re.compile(r"model|max[-_](model|num)[-_].*|enable[-_].*|tensor[-_]parallel[-_]size|block[-_]size")


def documents_of(text: str) -> list[Any]:
    """Every value stays text, which is what a command line takes."""
    try:
        return list(yaml.load_all(text, yaml.BaseLoader))
    except yaml.MarkedYAMLError as error:
        # Its own message quotes the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"line {line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise ValueError("not valid YAML: it holds a control character") from None


def is_vllm_config(document: Any) -> bool:
    return isinstance(document, dict) and any(_CONFIG_KEY.fullmatch(str(key)) for key in document)


def manifest_launches(text: str, environment: Mapping[str, str]) -> Iterator[Launch]:
    documents = documents_of(text)
    if len(documents) == 1 and is_vllm_config(documents[0]):
        yield Launch(["--config", BARE_CONFIG], files={BARE_CONFIG: text})
        return
    nodes = list(_mappings(documents, set()))
    maps = (node["data"] for node in nodes if node.get("kind") == "ConfigMap" and isinstance(node.get("data"), dict))
    files = {name: content for data in maps for name, content in data.items() if isinstance(content, str)}
    for node in nodes:
        for container in _listed(node.get("containers")):
            for launch in _kubernetes(container, files) if isinstance(container, dict) else ():
                yield replace(launch, name=str(container.get("name", "")), files=files | launch.files)
        for name, service in _mapping(node.get("services")).items():
            yield from (replace(launch, name=name) for launch in _compose(_merged(service), environment))


def _mappings(node: Any, seen: set[int]) -> Iterator[dict[str, Any]]:
    """Each only once, however many aliases lead to it."""
    if isinstance(node, dict | list) and id(node) not in seen:
        seen.add(id(node))
        if isinstance(node, dict):
            yield node
        for child in node.values() if isinstance(node, dict) else node:
            yield from _mappings(child, seen)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _merged(value: Any) -> dict[str, Any]:
    bases = reversed(_listed(_mapping(value).get("<<")))
    return {key: each for part in (*bases, value) for key, each in _mapping(part).items()}


def _texts(value: Any) -> list[str]:
    if not all(isinstance(each, str) for each in _listed(value)):
        raise ValueError("a command holds something that is not text; JSON needs quotes, and a template rendering")
    return _listed(value)


def _kubernetes(container: dict[str, Any], files: dict[str, str]) -> Iterator[Launch]:
    environment: dict[str, str] = {}

    def expand(text: str) -> str:
        return re.sub(r"\$\(([A-Z_][A-Z\d_]*)\)", lambda name: environment.get(name[1], unset(name[1])), text)

    if container.get("envFrom"):
        environment |= {name: value for name, value in files.items() if name.isidentifier()}
    for entry in map(_mapping, _listed(container.get("env"))):
        name, key = str(entry.get("name")), _mapping(_mapping(entry.get("valueFrom")).get("configMapKeyRef")).get("key")
        environment[name] = expand(str(entry.get("value", files.get(str(key), unset(name)))))
    entry_point, arguments = (list(map(expand, _texts(container.get(key)))) for key in ("command", "args"))
    return container_launches(str(container.get("image", "")), entry_point, arguments, environment)


def _compose(service: dict[str, Any], outside: Mapping[str, str]) -> Iterator[Launch]:
    fill = Shell(outside).interpolate

    def words(key: str) -> list[str]:
        value = service.get(key)
        return shlex.split(fill(value).replace("\\\n", "")) if isinstance(value, str) else [*map(fill, _texts(value))]

    listed = service.get("environment")
    pairs = _merged(listed).items() if isinstance(listed, dict) else (each.split("=", 1) for each in _texts(listed))
    environment = {name: fill(str(value[0])) for name, *value in pairs if value}
    mounts: dict[str, str] = {}
    for each in _listed(service.get("volumes")):
        mounts |= volume(fill(f"{each.get('source')}:{each.get('target')}" if isinstance(each, dict) else str(each)))
    image = fill(str(service.get("image", "")))
    for launch in container_launches(image, words("entrypoint"), words("command"), environment):
        yield replace(launch, mounts=mounts)
