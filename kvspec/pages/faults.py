"""The faults that are known in real engines, as the manual lists them."""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode


@dataclass(frozen=True)
class Fault:
    where: str
    what: str
    keys: tuple[str, ...]
    fix: str = ""

    def breaks(self, name: str) -> bool:
        return any(key.partition(":")[0] == name for key in self.keys)


def fixed_in_vllm() -> Iterator[Fault]:
    for bug in tomllib.loads(_text("fixed_bugs.toml"))["bug"]:
        number = bug.get("pull_request")
        link = f", by [PR {number}](https://github.com/vllm-project/vllm/pull/{number})" if number else ""
        yield Fault(f"vLLM {bug['affected']}", f"{bug['fault']}.", tuple(bug["keys"]), bug["fixed"] + link)


def found_by_kvspec() -> Iterator[Fault]:
    """A row of a table with a column `Scenario` is a fault, in the engine that the heading above it names."""
    for page in ("findings.md", "plugins.md"):
        where = ""
        for node in SyntaxTreeNode(MarkdownIt().enable("table").parse(_text(page))).children:
            if node.tag == "h2":
                where = node.children[0].content.removeprefix("In ")
            for row in _rows(node) if node.type == "table" else ():
                if "Scenario" in row:
                    place = f"{where} {row.get('Release', '')}".strip()
                    yield Fault(place, row.get("What happens") or row["Cause"], tuple(row["Key"].split("`")[1::2]))


def _rows(table: SyntaxTreeNode) -> Iterator[dict[str, str]]:
    lines = (row for part in table.children for row in part.children)
    head, *rows = ([cell.children[0].content for cell in row.children] for row in lines)
    return (dict(zip(head, row, strict=True)) for row in rows)


def _text(name: str) -> str:
    return files("kvspec.manual").joinpath(name).read_text(encoding="utf-8")
