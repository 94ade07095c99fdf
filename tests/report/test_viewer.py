"""The page of a finding, in real Chromium."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect
from support import ROOT, add, in_process, kvspec, scenario

from kvspec.files.scenarios import load_scenario
from kvspec.profiles import RULE_SETS
from kvspec.profiles.twins import TWINS
from kvspec.reference.engine import SOUND
from kvspec.report.saved import save
from kvspec.spec.config import Group
from kvspec.spec.scenario import Abort, Step
from kvspec.subjects.backends import InProcess, Target
from kvspec.subjects.pair import Pair
from kvspec.subjects.verdict import About

HOSTILE = "</script><img src=x onerror=alert(1)>&amp;"


@pytest.fixture
def visit(browser):
    """Any error, dialog or request for another file fails the test."""
    page, troubles = browser.new_page(offline=True), []
    for event in ("pageerror", "dialog", "console"):
        page.on(event, lambda trouble: troubles.append(trouble))
    page.on("request", lambda request: request.is_navigation_request() or troubles.append(request.url))

    def visit(path, address=""):
        page.goto(path.as_uri() + address)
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


def witness(name):
    return load_scenario(ROOT / f"docs/findings/{name}.json")


def after_330_steps(failing):
    warm_up = [event for name in ("w1", "w2", "w3") for event in (add(name, 3, 120), Step(120))]
    return replace(failing, events=(*warm_up, *failing.events))


@pytest.fixture
def page_of(visit, tmp_path):
    """With two releases, the page of their difference."""

    def page_of(failing, *releases, address=""):
        targets = tuple(in_process(RULE_SETS[each]) for each in releases)
        subject = Pair(targets, releases) if len(releases) > 1 else targets[0]
        return visit(save(subject.examine(failing).finding, About(releases[0]), tmp_path).page, address)

    return page_of


def rows(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def test_wrong_kv_names_the_block_its_writer_and_its_reader(page_of):
    page = page_of(after_330_steps(witness("unwritten-blocks")), "vllm-0.35.0")
    assert texts(page, "#block h2") == ["The wrong block is block 2"]
    assert rows(page, "#block tr") == [
        "Writer step 235 w3 writes its KV for position 16",
        "step 334 low finds it in the prefix cache",
        "Reader step 334 low reads it, and needs its own KV for position 64",
    ]
    page.get_by_role("link", name="step 235").click()
    expect(page.locator("#position")).to_have_text("Step 235 of 334")
    assert texts(page, "td.now") == ["1✎"]
    assert texts(page, ".table .watched") == ["16\u201331\n2 ✎"]


def test_a_block_that_nobody_wrote_shows_as_cached_if_it_is_hit(page_of):
    page = page_of(witness("unwritten-blocks"), "vllm-0.35.0")
    assert rows(page, "#block tr")[0] == "Writer None: nothing was written there before it was read"
    assert texts(page, ".table .bad") == ["64\u201379\n✗ 6 hit"]
    page.keyboard.press("ArrowLeft")
    assert texts(page, ".pool .cached") == [f"{block}\ncached" for block in (1, 2, 3, 4, 6)]
    page.keyboard.press("ArrowLeft")
    assert texts(page, ".pool .watched") == ["6\nfree"]


def test_a_state_that_is_written_in_the_step_that_reads_it_comes_too_late(page_of):
    page = page_of(witness("grown/same-step-state"), "vllm-0.16.0")
    assert rows(page, "#block tr")[-2:] == [
        "Reader step 1 r2 reads it, and needs its own state after 1632 tokens",
        "Too late step 1 r1 writes its state after 1632 tokens, in group 2 (mamba)",
    ]
    # Each request's full blocks, and then the one state that it writes.
    assert [text.split("\n")[1] for text in texts(page, ".table .written")] == [f"{block} ✎" for block in range(1, 7)]


def test_text_from_scenarios_and_engines_stays_text(visit, tmp_path):
    wrong = witness("unwritten-blocks")
    wrong = replace(wrong, events=(replace(wrong.events[0], request=HOSTILE), *wrong.events[1:]))
    sound, faulty = in_process(SOUND), in_process(RULE_SETS["vllm-0.35.0"])
    for subject, section in ((faulty, "#block"), (Pair((sound, faulty), (HOSTILE, "b")), "#fields")):
        page = visit(save(subject.examine(wrong).finding, About(HOSTILE), tmp_path).page)
        assert page.locator("img").count() == 0
        for selector in ("header .quiet", "#message", "#events", ".timeline", ".story", section):
            assert HOSTILE in page.locator(selector).first.text_content()


def test_a_livelock_shows_its_whole_cycle(page_of):
    page = page_of(witness("priority-tie"), "vllm-0.35.0")
    assert rows(page, "#cycle tr") == [
        "step 5 r1 31+31; 7 free; refused r1; preempted r2",
        "step 6 r1 62+31, r2 0+31; 3 free",
        "step 7 r2 31+31; 7 free; refused r2; preempted r1",
        "step 8 r2 62+31, r1 0+31; 3 free",
    ]
    assert texts(page, ".timeline th.bad") == ["↻5", "↻6", "↻7", "↻8"]
    assert texts(page, "th.lap")[:2] == ["9", "13"]
    page.keyboard.press("End")
    assert texts(page, "#position") == ["Step 130 of 130: lap 32 of the cycle"]


def test_a_late_difference_marks_its_step_and_the_fields_that_differ(page_of):
    page = page_of(after_330_steps(witness("unwritten-blocks")), "reference", "vllm-0.35.0")
    assert texts(page, "#position") == ["Step 334 of 334: they differ"]
    assert rows(page, "#fields .failure")[:2] == [
        "≠ the tokens found in the cache low 64 low 80",
        "≠ the tokens scheduled low 64+32 low 80+20",
    ]
    assert "the requests admitted low low" in rows(page, "#fields tr:not(.failure)")
    assert texts(page, ".timeline td.bad") == ["32", "20"]
    left, right = page.locator("#sides > section").all()
    assert left.bounding_box()["y"] == right.bounding_box()["y"]


def test_a_difference_at_start_up_marks_no_step(page_of):
    page = page_of(witness("null-block"), "reference", "vllm-0.18.0")
    assert texts(page, "#fields h2") == ["They differ at start-up, before any step"]
    assert rows(page, "#fields .failure")[0].startswith("≠ the config refused: ")
    assert (texts(page, "#position"), texts(page, "main .bad, main .failure")) == (["Step 1 of 5"], [])


def test_a_different_layout_is_shown_without_steps(visit, tmp_path):
    class Smaller(InProcess):
        def run(self, scenario):
            return super().run(replace(scenario, config=replace(scenario.config, pool_blocks=512)))

    pair = Pair((in_process(SOUND), Target(Smaller(SOUND), "small")), ("large", "small"))
    page = visit(save(pair.examine(scenario(add("a", 5))).finding, About("large"), tmp_path).page)
    assert (rows(page, "#fields .failure"), texts(page, "nav")) == (["≠ pool_blocks 1024 512"], [])


def test_a_verdict_is_marked_where_one_engine_fails_although_the_other_goes_on(page_of):
    page = page_of(witness("padding-threshold"), "reference", "vllm-0.35.0")
    assert texts(page, "#position") == ["Step 2 of 3: they differ"]


def test_chunked_prefill_that_is_off_is_explained_as_off(page_of):
    page = page_of(witness("threshold-splits-prompt"), "vllm-0.18.0")
    assert "chunked_prefill turned off With this off, a prompt is computed whole, in one step." in rows(page, "li")


def test_a_step_has_an_address(page_of):
    page = page_of(witness("priority-tie"), "vllm-0.35.0", address="#step-60")
    assert texts(page, "th.now") == ["60"]
    expect(page.locator("th.now")).to_be_in_viewport()
    page.keyboard.press("ArrowRight")
    page.wait_for_url("**/*#step-61")


def test_the_previous_button_stays_under_the_pointer_when_a_step_takes_less_room(page_of):
    page = page_of(witness("sessions-deadlock"), "vllm-0.35.0")
    page.keyboard.press("End")
    page.set_viewport_size({"width": 1280, "height": 1000})
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    box, (last,) = page.locator("#previous").bounding_box(), texts(page, "th.now")
    for _ in range(4):
        page.mouse.click(box["x"] + 5, box["y"] + 5)
    assert (texts(page, "th.now"), page.locator("#previous").bounding_box()) == ([str(int(last.lstrip("✗")) - 4)], box)


def test_on_a_phone_the_names_and_the_current_step_are_both_in_sight(page_of):
    page = page_of(witness("priority-tie"), "vllm-0.35.0")
    page.set_viewport_size({"width": 390, "height": 800})
    page.keyboard.press("End")
    name, now = page.locator(".timeline th[scope=row]").first.bounding_box(), page.locator("th.now").bounding_box()
    assert 0 <= name["x"] < name["x"] + name["width"] <= now["x"] < now["x"] + now["width"] <= 390
    assert page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.vllm
def test_the_mamba_hang_says_what_went_wrong_and_which_flag_to_change(visit, tmp_path):
    kvspec("replay", ROOT / "docs/findings/mamba-rounding-544.json", "vllm@0.16.0", "--out=.", cwd=tmp_path)
    page = visit(*tmp_path.glob("progress-*.html"))
    assert texts(page, "h1") == ["The scheduler hangs with work pending"]
    assert "room for 512 of its tokens (--max-num-batched-tokens 512), but Mamba" in texts(page, "#message")[0]
    assert "--max-num-batched-tokens 544" in texts(page, "#remedies li")
