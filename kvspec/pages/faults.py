"""The catalogue's tables. `python -m kvspec.pages.faults docs/findings.md` brings those of the manual up to date."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

from kvspec.profiles.catalogue import Fault, faults

_MARKED = re.compile(r"(<!-- faults: (\S+) (open|fixed) -->\n).*?(<!-- end -->)", re.DOTALL)


def with_tables(page: str) -> str:
    """Fills each `<!-- faults: ENGINE open -->`, or `fixed`, up to its `<!-- end -->`."""

    def filled(marked: re.Match[str]) -> str:
        opening, engine, state, closing = marked.groups()
        listed = [each for each in faults() if each.engine == engine and bool(each.fixed_in) == (state == "fixed")]
        return f"{opening}\n{fault_table(listed)}\n{closing}"

    return _MARKED.sub(filled, page)


def fault_table(listed: Iterable[Fault]) -> str:
    rows = [
        (_name(fault), fault.harm, _reach(fault), _cause(fault), " ".join([fault.releases + ".", *_threads(fault)]))
        for fault in listed
    ]
    head = [("Fault", "Harm", "Reach", "Cause", "Releases and threads"), ("---",) * 5]
    return "".join(f"| {' | '.join(row)} |\n" for row in head + rows)


def _name(fault: Fault) -> str:
    name = f"[{fault.id}](findings/{fault.witness})" if fault.witness else fault.id
    return f"**{name}**: {fault.title}. Key: `{'`, `'.join(fault.keys)}`"


def _reach(fault: Fault) -> str:
    grown = f" ([grown](findings/{fault.grown}))" if fault.grown else ""
    return f"{fault.reach.capitalize()}{grown}. {fault.settings}"


def _cause(fault: Fault) -> str:
    source = fault.source[0]
    return f"In `{source.function}` (`{Path(source.file).name}`). {fault.cause}".rstrip()


def _threads(fault: Fault) -> list[str]:
    return [f"[{'PR' if '/pull/' in url else 'Issue'} {url.rpartition('/')[2]}]({url})." for url in fault.upstream]


if __name__ == "__main__":
    manual = Path(sys.argv[1])
    manual.write_text(with_tables(manual.read_text(encoding="utf-8")), encoding="utf-8")
