"""Fills in the page. Jinja escapes its text, and the script makes only text nodes of the data."""

from base64 import b64encode
from hashlib import sha256
from typing import Any

from kvspec.contract.catalogue import property_of
from kvspec.report.docstrings import field_sentences
from kvspec.report.templates import source, template
from kvspec.report.viewer.marks import difference, failure
from kvspec.report.words import events_text, knobs, printable, remedies, title
from kvspec.spec.config import Config
from kvspec.spec.finding import AnyFinding, Finding, OtherFinding

EVENTS_SHOWN = 200

_KINDS = {
    "full": "Full attention reads the cached results of every earlier token.",
    "window": "A sliding window reads only the last few tokens, so older blocks can be given back.",
    "chunked-local": "Chunked-local attention reads back only to the start of its own chunk of the text.",
    "mamba": "A Mamba layer keeps one running state in place of a result for each token.",
}


def finding_page(finding: AnyFinding, engine: str, command: str, property_page: str = "") -> str:
    """`property_page` is the address of the property's spec page, where there is one."""
    violation = finding.violation
    about = property_of(finding)
    if isinstance(finding, Finding):
        particulars = _of_a_scheduler(finding)
    else:
        assert isinstance(finding, OtherFinding)
        settings = [(printable(line), "") for line in finding.sections(None)["config"]]
        events = events_text(finding.witness.events, EVENTS_SHOWN) if finding.witness else []
        particulars = {"settings": settings, "events": events}
    script, style = source("viewer/viewer.js"), source("viewer/viewer.css")
    return template("viewer/page.html").render(
        about=about,
        violation=violation,
        property_page=property_page,
        title=printable(title(finding)),
        message=printable(violation.message),
        engine=printable(engine),
        command=printable(command),
        script=script,
        style=style,
        digests=[b64encode(sha256(text.encode()).digest()).decode() for text in (script, style)],
        **particulars,
    )


def _of_a_scheduler(finding: Finding) -> dict[str, Any]:
    config, layout, meanings = finding.scenario.config, finding.run.layout, field_sentences(Config)
    settings = knobs(finding)
    # A default block size is no setting, yet other sizes matter only beside it.
    settings.setdefault("block_size", layout.quote("block_size"))
    return {
        "settings": [(printable(text), meanings.get(knob, "")) for knob, text in settings.items()],
        "events": events_text(finding.scenario.events, EVENTS_SHOWN),
        "remedies": remedies(finding),
        "kinds": [_KINDS[kind] for kind in dict.fromkeys(group.kind for group in config.groups)],
    } | (difference(finding) if finding.sides else failure(finding))
