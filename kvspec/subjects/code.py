"""The source of the engine that is being run."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kvspec.profiles.catalogue import parsed
from kvspec.spec.finding import Line


@dataclass(frozen=True)
class Code:
    folders: Mapping[str, Path] = field(default_factory=dict)
    """Where each of its top-level packages is. A file is named from there, as in `vllm/v1/request.py`."""
    published: "Code | None" = None
    """For a checkout, the release that it was named with."""

    def root(self, file: str) -> Path | None:
        return self.folders.get(Path(file).parts[0].removesuffix(".py"))

    def text(self, file: str) -> list[str]:
        root = self.root(file)
        return (root / file).read_text(encoding="utf-8").split("\n") if root and (root / file).is_file() else []

    def line(self, file: str, number: int) -> Line:
        text = self.text(file)
        scopes = (
            node.name
            for node in ast.walk(parsed("\n".join(text)))
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.lineno <= number <= (node.end_lineno or 0)
        )
        return Line(file, number, ".".join(scopes), "".join(text[number - 1 : number]).strip())
