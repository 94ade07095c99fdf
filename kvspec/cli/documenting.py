"""`kvspec docs`."""

from pathlib import Path

from kvspec.cli.outputs import Outputs, write_files
from kvspec.pages.site import MARK, all_evidence, spec_pages
from kvspec.spec.errors import KvspecError


def write_pages(folder: Path) -> int:
    Outputs(folder=folder).require_writable()
    index = folder / "index.md"
    if any(folder.glob("*")) and not (index.is_file() and MARK.encode() in index.read_bytes()):
        raise KvspecError(f"{folder} holds files that `kvspec docs` did not write; name a new or an empty folder")
    evidence = all_evidence()
    pages = spec_pages(evidence)
    write_files({folder / path: text for path, text in pages.items()})
    for gap in evidence.gaps():
        print(f"not established: {gap}")
    print(f"wrote {len(pages)} files; start at {index}")
    return 3 if evidence.gaps() else 0
