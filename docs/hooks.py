"""Adds the spec pages and the CI recipes to the site when MkDocs builds it."""

from functools import cache
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files

from kvspec.pages.site import all_evidence, spec_pages


@cache
def _pages() -> dict[str, str]:
    evidence = all_evidence()
    if evidence.gaps():
        raise PluginError("; ".join(evidence.gaps()))
    return {f"spec/{path}": text for path, text in spec_pages(evidence).items()}


def on_config(config: MkDocsConfig) -> None:
    def under(folder: str) -> list[str]:
        return [path for path in _pages() if path.endswith(".md") and path.rpartition("/")[0] == folder]

    overview, *others = under("spec")
    spec = [overview, {"Properties": under("spec/properties")}, {"Theorems": under("spec/theorems")}, *others]
    config["nav"].insert(1, {"The spec": spec})


def on_files(files: Files, config: MkDocsConfig) -> None:
    recipes = Path(config.docs_dir).with_name("recipes").iterdir()
    for path, text in (_pages() | {f"recipes/{each.name}": each.read_text("utf-8") for each in recipes}).items():
        files.append(File.generated(config, path, content=text))


def on_page_markdown(markdown: str, **_: object) -> str:
    return markdown.replace("](../recipes/", "](recipes/")
