"""Fills in the page. Jinja escapes its text, and the script makes only text nodes of the data."""

from base64 import b64encode
from dataclasses import asdict
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined, Template

from kvspec.contract.catalogue import CATALOGUE, Property
from kvspec.report.docstrings import field_sentences
from kvspec.report.viewer.frames import frames_of
from kvspec.report.words import events_text, knobs, printable, remedies, title
from kvspec.spec.config import Config
from kvspec.spec.finding import AnyFinding, Finding, OtherFinding, Side
from kvspec.spec.trace import Run

EVENTS_SHOWN = 200

_DIFFERENCE = Property(
    headline="Two engines differ",
    rule="Given the same scenario, both engines do the same.",
    why="A difference need not be a fault. It may be a policy, or a fix that only one of them has.",
    clauses={},
)
_KINDS = {
    "full": "Full attention reads the cached results of every earlier token.",
    "window": "A sliding window reads only the last few tokens, so older blocks can be given back.",
    "chunked-local": "Chunked-local attention reads back only to the start of its own chunk of the text.",
    "mamba": "A Mamba layer keeps one running state in place of a result for each token.",
}


def finding_page(finding: AnyFinding, engine: str, command: str) -> str:
    violation = finding.violation
    about = CATALOGUE.get(violation.property, _DIFFERENCE)
    clause = next((text for names, text in about.clauses.items() if violation.clause in names.split(", ")), "")
    if isinstance(finding, Finding):
        particulars = _of_a_scheduler(finding, engine)
    else:
        assert isinstance(finding, OtherFinding)
        settings = [(printable(line), "") for line in finding.sections(None)["config"]]
        events = events_text(finding.witness.events, EVENTS_SHOWN) if finding.witness else []
        particulars = {"settings": settings, "events": events, "remedies": [], "hint": "", "kinds": [], "sides": []}
    script, style = _source("viewer.js"), _source("viewer.css")
    return _template().render(
        about=about,
        clause=clause.replace("`", ""),
        title=printable(title(finding)),
        message=printable(violation.message),
        engine=printable(engine),
        command=printable(command),
        script=script,
        style=style,
        digests=[b64encode(sha256(text.encode()).digest()).decode() for text in (script, style)],
        **particulars,
    )


def _of_a_scheduler(finding: Finding, engine: str) -> dict[str, Any]:
    config, layout, meanings = finding.scenario.config, finding.run.layout, field_sentences(Config)
    settings = knobs(finding)
    # A default block size is no setting, yet other sizes matter only beside it.
    settings.setdefault("block_size", layout.quote("block_size"))
    sides = finding.sides or (Side(engine, finding.run, finding.violation),)
    return {
        "settings": [(printable(text), meanings.get(knob, "")) for knob, text in settings.items()],
        "events": events_text(finding.scenario.events, EVENTS_SHOWN),
        "remedies": remedies(finding),
        "hint": _rounding_hint(finding),
        "kinds": [_KINDS[kind] for kind in dict.fromkeys(group.kind for group in config.groups)],
        "sides": [_side(side, is_alone=len(sides) == 1) for side in sides],
    }


def _rounding_hint(finding: Finding) -> str:
    """A stall shows no step to learn from, so the sizes have to tell the story."""
    layout = finding.run.layout
    room = min(layout.token_budget - layout.draft_slots, layout.long_prefill_threshold or layout.token_budget)
    if finding.key != "progress:zero-tokens" or not layout.caches_states or room >= layout.block_size:
        return ""
    return (
        f"This model has Mamba layers, whose state can be cached only at the edge of a block, so a long prompt is "
        f"computed in whole blocks of {layout.block_size} tokens. But a step has room for only {room}. Rounded down "
        "to whole blocks that is nothing, so the prompt never starts."
    )


def _side(side: Side, is_alone: bool) -> dict[str, Any]:
    name, violation = printable(side.engine), side.violation
    if not isinstance(side.outcome, Run):
        return {"engine": name, "note": printable(f"refuses the config: {side.outcome.reason}"), "frames": []}
    layout = side.outcome.layout
    return {
        "engine": name,
        "note": printable(f"breaks the contract: {violation.message}") if violation and not is_alone else "",
        "place": asdict(violation.place) if violation and is_alone else {},
        "pool": layout.pool_blocks,
        "reserved": layout.reserved,
        "caches": layout.prefix_cache,
        "groups": [{"kind": group.kind, "block": group.block_size, "span": group.span} for group in layout.groups],
        "frames": frames_of(side.outcome),
    }


@cache
def _source(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


@cache
def _template() -> Template:
    jinja = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return jinja.from_string(_source("page.html"))
