"""The catalogue's tables. `python -m kvspec.pages.faults docs/findings.md` brings those of the manual up to date."""

import re
import sys
from collections.abc import Callable
from pathlib import Path

from kvspec.profiles.catalogue import Fault, faults
from kvspec.registry.rules import ALL_PROPERTIES

_MARKED = re.compile(r"(<!-- faults: (\S+) (open|fixed) -->\n).*?(<!-- end -->)", re.DOTALL)
_COLUMNS: dict[str, Callable[[Fault], str]] = {
    "Fault": lambda fault: f"**[{fault.id}](findings/{fault.witness})**: {fault.title}",
    "Harm": lambda fault: fault.harm,
    "Grade": lambda fault: fault.grade,
    "Reach": lambda fault: _reach(fault),
    "Function": lambda fault: f"`{fault.source[0].function}`",
    "Releases": lambda fault: " ".join([fault.releases + ".", *_threads(fault)]),
}
_OF_FIXED = ("Fault", "Harm", "Grade", "Releases")


def with_tables(page: str, spec: str = "") -> str:
    """Fills each `<!-- faults: ENGINE open -->`, or `fixed`, up to its `<!-- end -->`.

    In the site, where `spec` leads to the spec pages, each fault also links to the clauses that it breaks.
    """

    def filled(marked: re.Match[str]) -> str:
        opening, engine, state, closing = marked.groups()
        listed = [each for each in faults() if each.engine == engine and bool(each.fixed_in) == (state == "fixed")]
        columns = _COLUMNS if state == "open" else {name: _COLUMNS[name] for name in _OF_FIXED}
        if spec:
            columns = columns | {"Breaks": lambda fault: ", ".join(clause_link(key, spec) for key in fault.keys)}
        rows = [[cell(fault) for cell in columns.values()] for fault in listed if fault.witness]
        table = "".join(f"| {' | '.join(row)} |\n" for row in [list(columns), ["---"] * len(columns), *rows])
        return f"{opening}\n{table}\n{closing}"

    return _MARKED.sub(filled, page)


def clause_link(key: str, spec: str = "") -> str:
    """To the key's clause, or to its property if it names no whole clause."""
    name, clause, *_ = f"{key}:".split(":")
    anchor = f"#{clause}" if clause in ALL_PROPERTIES[name].clause_names else ""
    return f"[`{key}`]({spec}properties/{name}.md{anchor})"


def _reach(fault: Fault) -> str:
    grown = f" ([grown](findings/{fault.grown}))" if fault.grown else ""
    return f"{fault.reach.capitalize()}{grown}. {fault.settings}"


def _threads(fault: Fault) -> list[str]:
    return [f"[{'PR' if '/pull/' in url else 'Issue'} {url.rpartition('/')[2]}]({url})." for url in fault.upstream]


if __name__ == "__main__":
    manual = Path(sys.argv[1])
    manual.write_text(with_tables(manual.read_text(encoding="utf-8")), encoding="utf-8")
