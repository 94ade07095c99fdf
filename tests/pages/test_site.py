import re
from runpy import run_path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from support import ROOT

from kvspec.pages.evidence import Evidence, gather
from kvspec.registry.rules import ALL_PROPERTIES
from kvspec.registry.theorems import THEOREMS


def test_every_page_of_the_manual_is_in_the_navigation():
    listed = re.findall(r"[\w-]+\.md", (ROOT / "mkdocs.yml").read_text())
    assert sorted(listed) == sorted(page.name for page in ROOT.glob("docs/*.md"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """One trace and one proof stand for all, since this is about links. .ci/run builds the site with each of them."""
    some, site = gather(["pause"], ["blocks_cover_their_tokens"], ["preemption"]), tmp_path_factory.mktemp("site")
    failures = dict.fromkeys(ALL_PROPERTIES, *some.failures.values())
    theorems = dict.fromkeys(THEOREMS, *some.theorems.values())
    run_path(ROOT / "docs/build_site.py")["build"](Evidence(failures, theorems, some.models), site)
    return site


def test_the_site_builds_strictly_and_loads_nothing_from_a_network(site):
    assert {path.stem for path in site.glob("spec/properties/*.html")} == set(ALL_PROPERTIES)
    assert {path.stem for path in site.glob("spec/theorems/*.html")} == set(THEOREMS)
    for page in site.rglob("*.html"):
        text = page.read_text()
        assert not re.search(r'<(script|link|img)\b[^>]*(src|href)="(https?:)?//', text), page
        # Zensical checks the links to pages, and not those to scenarios, traces and recipes.
        for link in re.findall(r'(?:href|src)="([\w./-]+\.(?:json|smt2|svg|png|yml|toml|html))["#]', text):
            assert link.startswith("/") or (page.parent / link).exists(), (page, link)


def test_the_search_box_finds_flags_and_keys(site, browser):
    first_results = {
        "kv-content:wrong-kv": r"kv-content\.html.*#wrong-kv$",
        "--max-num-batched-tokens": r"mamba-hang\.html",
        "kv-lifetime:not-held": r"kv-lifetime\.html.*#not-held$",
        "kv-content:wrong-kv:full": r"kv-content\.html.*#wrong-kv$",
    }
    with browser.new_context(offline=True) as context:
        # The search needs a server, so the browser is answered from the folder.
        context.route("**", lambda route: route.fulfill(path=site / urlsplit(route.request.url).path.lstrip("/")))
        page = context.new_page()
        page.goto("http://localhost/index.html")
        page.locator(".md-search__button").click()
        for query, address in first_results.items():
            page.get_by_placeholder("Search").fill(query)
            expect(page.locator("ol > li > a").first).to_have_attribute("href", re.compile(address), timeout=30_000)
