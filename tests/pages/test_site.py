import re
from runpy import run_path

from support import ROOT

from kvspec.contract.catalogue import CATALOGUE
from kvspec.pages.evidence import Evidence, gather
from kvspec.registry.theorems import THEOREMS


def test_every_page_of_the_manual_is_in_the_navigation():
    listed = re.findall(r"[\w-]+\.md", (ROOT / "mkdocs.yml").read_text())
    assert sorted(listed) == sorted(page.name for page in ROOT.glob("docs/*.md"))


def test_the_site_builds_strictly_and_loads_nothing_from_a_network(tmp_path):
    """One trace and one proof stand for all, since this is about links. .ci/run builds the site with each of them."""
    some, site = gather(["pause"], ["blocks_cover_their_tokens"], ["preemption"]), tmp_path / "site"
    failures = dict.fromkeys(CATALOGUE, *some.failures.values())
    theorems = dict.fromkeys(THEOREMS, *some.theorems.values())
    run_path(ROOT / "docs/build_site.py")["build"](Evidence(failures, theorems, some.models), site)
    assert {path.stem for path in site.glob("spec/properties/*.html")} == set(CATALOGUE)
    assert {path.stem for path in site.glob("spec/theorems/*.html")} == set(THEOREMS)
    for page in site.rglob("*.html"):
        text = page.read_text()
        assert not re.search(r'<(script|link|img)\b[^>]*(src|href)="(https?:)?//', text), page
        # Zensical checks the links to pages, and not those to scenarios, traces and recipes.
        for link in re.findall(r'(?:href|src)="([\w./-]+\.(?:json|smt2|svg|png|yml|toml|html))["#]', text):
            assert link.startswith("/") or (page.parent / link).exists(), (page, link)
