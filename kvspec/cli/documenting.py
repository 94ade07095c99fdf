"""`kvspec docs`."""

from pathlib import Path

from kvspec.files.writing import check_outputs, write_atomically
from kvspec.pages.site import MARK, all_evidence, spec_pages
from kvspec.spec.errors import KvspecError


def write_pages(folder: Path) -> int:
    check_outputs([], folders=[folder])
    index = folder / "index.md"
    if any(folder.glob("*")) and not (index.is_file() and MARK.encode() in index.read_bytes()):
        raise KvspecError(f"{folder} holds files that `kvspec docs` did not write; name a new or an empty folder")
    evidence = all_evidence()
    pages = spec_pages(evidence, ".md")
    for path, text in pages.items():
        write_atomically(folder / path, text)
    for gap in evidence.gaps():
        print(f"not established: {gap}")
    print(f"wrote {len(pages)} files; start at {index}")
    return 3 if evidence.gaps() else 0
