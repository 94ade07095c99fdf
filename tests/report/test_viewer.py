"""The page of a finding, in real Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright
from support import ROOT, add, in_process, kvspec, scenario

from kvspec.profiles.twins import TWINS
from kvspec.report.saved import save
from kvspec.spec.config import Group
from kvspec.spec.scenario import Abort, Step
from kvspec.subjects.verdict import About

HOSTILE = "</script><img src=x onerror=alert(1)>&amp;"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Any error, dialog or request for another file fails the test."""
    page, troubles = browser.new_page(offline=True), []
    for event in ("pageerror", "dialog", "console"):
        page.on(event, lambda trouble: troubles.append(trouble))
    page.on("request", lambda request: request.is_navigation_request() or troubles.append(request.url))

    def visit(path):
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert not troubles


@pytest.fixture
def failure_of(visit, tmp_path):
    def failure_of(twin, *events, engine="a twin", **knobs):
        finding = in_process(twin).examine(scenario(*events, **knobs)).finding
        return visit(save(finding, About(engine), tmp_path).page)

    return failure_of


def texts(page, selector):
    return page.locator(selector).all_text_contents()


@pytest.fixture
def window(failure_of):
    return failure_of(TWINS["kv-lifetime"], add("a", 6, 9), groups=(Group("window", 5),), block_size=4)


def test_it_opens_on_the_failing_step_with_the_slot_marked_by_a_sign(window):
    assert texts(window, "#position") == ["Step 3 of 3: it fails"]
    assert texts(window, ".timeline .ran") == ["6", "1", "1"]
    assert texts(window, ".table .bad") == ["0\u20133\n✗ \u2013"]
    assert texts(window, ".pool .held") == ["2\na"]


def test_the_keys_move_through_the_steps_and_the_window_follows(window):
    seen = []
    for key in ("Home", "ArrowLeft", "ArrowRight", "End", "PageUp", "PageDown"):
        window.keyboard.press(key)
        seen.append(window.get_by_text("reads positions").inner_text().partition("positions ")[2])
    assert seen == ["0 to 5", "0 to 5", "2 to 6", "3 to 7", "0 to 5", "3 to 7"]


def luminance(colour):
    channels = (int(each) / 255 for each in colour.removeprefix("rgb(").removesuffix(")").split(","))
    linear = (each / 12.92 if each <= 0.04045 else ((each + 0.055) / 1.055) ** 2.4 for each in channels)
    return sum(weight * each for weight, each in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_has_the_contrast_that_wcag_asks_for(window, scheme):
    window.emulate_media(color_scheme=scheme)
    for selector in (".ran", ".cell.bad", ".failure", "body"):
        style = window.locator(selector).first.evaluate("node => getComputedStyle(node)")
        ink, paper = luminance(style["color"]), luminance(style["backgroundColor"])
        assert (ink > paper) == (scheme == "dark")
        assert (max(ink, paper) + 0.05) / (min(ink, paper) + 0.05) >= 4.5


def test_a_thousand_steps_draw_only_what_is_near(failure_of):
    requests = [add(f"r{number}", 20, 1200) for number in range(4)]
    page = failure_of(TWINS["conservation"], *requests, Step(1000), Abort("r0"), max_model_len=1280)
    page.keyboard.press("Home")
    assert texts(page, "#position") == ["Step 1 of 1001"]
    page.locator("#slider").fill("500")
    assert texts(page, "th.now") == ["500"]
    assert page.locator("main *").count() < 1000


def test_the_blocks_of_a_request_that_has_ended_show_as_cached(failure_of):
    twin = TWINS["conservation"]
    page = failure_of(twin, add("a", 33), Step(1), add("b", 3, 9), Step(2), Abort("b"), prefix_cache=True)
    assert texts(page, ".pool .cached") == ["1\ncached", "2\ncached"]


def test_text_from_scenarios_and_engines_stays_text(failure_of):
    page = failure_of(TWINS["ledger"], add(HOSTILE, 250, 9), engine=HOSTILE)
    assert page.locator("img").count() == 0
    for selector in ("header .quiet", "#message", "#events", ".timeline", ".story"):
        assert HOSTILE in page.locator(selector).text_content()


def test_a_difference_shows_both_engines(visit, tmp_path):
    hang = ROOT / "docs/findings/mamba-rounding.json"
    kvspec("diff", "reference", "reference@vllm-0.16.0", "--replay", hang, "--out=.", cwd=tmp_path)
    page = visit(*tmp_path.glob("*.html"))
    left, right = page.locator("#sides > section").all()
    assert left.bounding_box()["y"] == right.bounding_box()["y"]
    assert (len(texts(left, ".ran")), texts(right, ".ran")) == (1, [])
    assert "breaks the contract" in right.inner_text()


@pytest.mark.vllm
def test_the_mamba_hang_says_what_went_wrong_and_which_flag_to_change(visit, tmp_path):
    kvspec("replay", ROOT / "docs/findings/mamba-rounding-544.json", "vllm@0.16.0", "--out=.", cwd=tmp_path)
    page = visit(*tmp_path.glob("*.html"))
    assert texts(page, "h1") == ["The scheduler hangs with work pending"]
    assert "whole blocks of 544 tokens. But a step has room for only 512" in texts(page, "#hint")[0]
    assert "--max-num-batched-tokens 544" in texts(page, "#remedies li")
