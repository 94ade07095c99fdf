"""A run in Markdown, for the page of a CI job."""

from collections.abc import Iterable, Iterator

from kvspec.report.markdown import block, code
from kvspec.report.saved import Saved
from kvspec.report.statements import statement_text
from kvspec.report.text import fault_texts, notes, verdict_line
from kvspec.search.results import Report
from kvspec.search.statements import statements_of

MAX_BYTES = 2**20
"""GitHub drops a larger summary whole."""

_CUT = "Some of this summary is left out for its size. The job's log has all of it.\n\n"


def run_parts(report: Report, findings: list[Saved]) -> Iterator[str]:
    yield _opening(report.verdict, verdict_line(report))
    for text in fault_texts(report, findings):
        yield f"### {code(text.splitlines()[0])}\n\n{_body(text)}"
    for statement in statements_of(report):
        if statement.verdict != "proved":
            yield f"### {statement.verdict}: {code(statement.name)}\n\n{_body(statement_text(statement))}"
    proved = [statement.name for statement in statements_of(report) if statement.verdict == "proved"]
    for heading, items in (("Proved", proved), ("Notes", notes(report))):
        if items:
            yield "\n".join([f"### {heading}\n", *(f"- {code(item)}" for item in items)])


def bisection_parts(conclusion: str, releases: list[str]) -> list[str]:
    return [_opening("bisect", conclusion), block(releases)]


def fitted(parts: Iterable[str], room: int) -> str:
    """At most `room` bytes. A part that does not fit is left out whole, so that no code block stays open."""
    opening, *rest = (f"{part}\n\n" for part in parts)
    if len((whole := "".join([opening, *rest])).encode()) <= room:
        return whole
    kept, room = [opening], room - len(opening.encode()) - len(_CUT)
    if room < 0:
        return ""
    for part in rest:
        if (size := len(part.encode())) <= room:
            kept.append(part)
            room -= size
    return "".join([*kept, _CUT])


def _opening(subject: str, line: str) -> str:
    # The file's last line may be unfinished, and only a blank line ends a block of HTML.
    return f"\n\n## kvspec: {subject}\n\n{code(line)}"


def _body(text: str) -> str:
    return block(line.removeprefix("  ") for line in text.split("\n")[1:])
