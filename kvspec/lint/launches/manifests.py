"""Launches in YAML: Kubernetes and Compose."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from io import StringIO
from typing import Any

from dotenv import dotenv_values

from kvspec.files.validation import read_file
from kvspec.lint.launches.commands import container_launches, volume
from kvspec.lint.launches.launch import Launch
from kvspec.lint.launches.source import Source
from kvspec.lint.launches.variables import Variables, unset

_CHANGED_ELSEWHERE = re.compile(r"\w*(ServingRuntime|InferenceService\w*)|Kustomization")
"""A controller or a tool makes the real arguments of these kinds."""
_SHORTEST_SECRET = 8

Node = dict[str, Any]


def manifest_launches(documents: list[Any], source: Source) -> Iterator[Launch]:
    objects = [each for document in documents for each in _listed(_mapping(document).get("items", document))]
    maps = {
        str(_mapping(each.get("metadata")).get("name")): _mapping(each.get("data"))
        for each in map(_mapping, objects)
        if each.get("kind") == "ConfigMap"
    }
    for number, each in enumerate(objects, 1):
        kind = str(_mapping(each).get("kind"))
        if kind == "ConfigMap":
            for name, content in _mapping(each.get("data")).items():
                source.add_file(name, str(content))
            continue
        if _CHANGED_ELSEWHERE.fullmatch(kind):
            source.unread.append(f"document {number} is a {kind}, whose arguments are put together elsewhere")
        if "services" in _mapping(each) and "include" in each:
            source.unread.append("the files of `include` are not read")
        yield from _within(each, f"document {number}", maps, source)


def _within(node: Any, place: str, maps: dict[str, Node], source: Source) -> Iterator[Launch]:
    if isinstance(node, str):
        source.skip(place, node)
    for child in node if isinstance(node, list) else ():
        yield from _within(child, place, maps, source)
    for key, child in _mapping(node).items():
        if key in ("containers", "initContainers"):
            for container in map(_mapping, _listed(child)):
                name = str(container.get("name", ""))
                yield from (replace(each, name=name) for each in _kubernetes(container, name, maps, source))
        elif key == "services" and isinstance(child, dict) and "kind" not in node:
            outside = _compose_variables(source)
            for name, service in child.items():
                yield from (replace(each, name=name) for each in _compose(_mapping(service), name, outside))
        # These only describe, or repeat, what stands elsewhere.
        elif key not in ("metadata", "status") and not key.startswith("x-"):
            source.skip(place, key)
            yield from _within(child, place, maps, source)


def _kubernetes(container: Node, name: str, maps: dict[str, Node], source: Source) -> list[Launch]:
    variables, place = Variables(source, {}), f"the container {name}".strip()

    def expand(text: str) -> str:
        return re.sub(r"(?<!\$)\$\(([A-Z_][A-Z\d_]*)\)", lambda each: "".join(variables.expand(each[1]) or ()), text)

    for entry in map(_mapping, _listed(container.get("envFrom"))):
        data = maps.get(str(_mapping(entry.get("configMapRef")).get("name")))
        variables.is_complete &= data is not None
        variables.values |= {f"{entry.get('prefix', '')}{key}": [str(value)] for key, value in (data or {}).items()}
    for entry in map(_mapping, _listed(container.get("env"))):
        variable, reference = str(entry.get("name")), _mapping(_mapping(entry.get("valueFrom")).get("configMapKeyRef"))
        referred = maps.get(str(reference.get("name")), {}).get(str(reference.get("key")), unset(variable))
        variables.values[variable] = [expand(str(entry["value"])) if "value" in entry else str(referred)]
    command, arguments = ([expand(word) for word in _texts(container.get(key))] for key in ("command", "args"))
    launches = container_launches(str(container.get("image", "")), command, arguments, variables, place)
    if not launches and "nvidia.com/gpu" in json.dumps(container.get("resources")):
        source.unread.append(f"{place} takes a GPU, and the input does not show what it runs")
    return launches


def _compose_variables(source: Source) -> Variables:
    beside: dict[str, str] = {}
    if (file := source.folder / ".env").is_file():
        text = read_file(file, lambda content: content.decode("utf-8-sig"))
        # Left to interpolate, dotenv would read this process's own variables.
        beside = {name: value or "" for name, value in dotenv_values(stream=StringIO(text), interpolate=False).items()}
        source.opened.add(file)
    variables = Variables.of(source, source.environment)
    for name in (name for name in beside if name not in source.environment):
        variables.values[name] = [value := variables.interpolate(beside[name])]
        # The file is seldom under review, and often holds passwords.
        if len(value) >= _SHORTEST_SECRET and "${" not in value:
            source.secrets.add(value)
    return variables


def _compose(service: Node, name: str, outside: Variables) -> list[Launch]:
    fill, source, place = outside.interpolate, outside.source, f"the service {name}"

    def words(key: str) -> list[str]:
        value = service.get(key)
        return shlex.split(fill(value).replace("\\\n", "")) if isinstance(value, str) else [*map(fill, _texts(value))]

    listed = service.get("environment")
    pairs = listed.items() if isinstance(listed, dict) else (each.partition("=")[::2] for each in _texts(listed))
    # A name with no value takes that of Compose's own environment.
    environment = {key: fill(str(value or f"${{{key}:-}}")) for key, value in pairs}
    inside = Variables.of(source, environment, is_complete="env_file" not in service)
    mounts: dict[str, str] = {}
    for each in _listed(service.get("volumes")):
        mounts |= volume(fill(f"{each.get('source')}:{each.get('target')}" if isinstance(each, dict) else str(each)))
    if "extends" in service:
        source.unread.append(f"{place} extends another, which is not read")
    image = fill(str(service.get("image", "")))
    launches = container_launches(image, words("entrypoint"), words("command"), inside, place)
    return [replace(launch, mounts=mounts) for launch in launches]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _mapping(value: Any) -> Node:
    return value if isinstance(value, dict) else {}


def _texts(value: Any) -> list[str]:
    if not all(isinstance(each, str) for each in _listed(value)):
        raise ValueError("a command holds something that is not text; JSON needs quotes, and a template rendering")
    return _listed(value)
