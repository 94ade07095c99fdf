"""Which statements of an engine's scheduler and cache manager a search has reached."""

import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from kvspec.engines.worker.messages import Reached
from kvspec.files.shards import Lines

Coverage = dict[str, Lines]
"""By module."""

_BOOKS = r"[\w.]*(?<![a-z])(logger|stats|metrics)(?![a-z])[\w.]*"
_LEFT_OUT = [
    rf"^ *{_BOOKS}(\(.*(?<!,)$| \+?= )",
    rf"^ *if [^#\n]*{_BOOKS}",
    rf"^ *def ({_BOOKS}|__repr__)\(",
    r"^ *(raise NotImplementedError|pass$)",
]
"""The statements, branches and functions of logging and metrics, and the bodies of abstract methods."""


def coverage_of(reached: Reached) -> Coverage:
    return {module: _lines_of(file, reached.lines[module]) for module, file in reached.files.items()}


def _lines_of(file: str, ran: set[int]) -> Lines:
    import coverage

    measured = coverage.Coverage(data_file=None, config_file=False)
    measured.set_option("report:exclude_lines", _LEFT_OUT)
    measured.get_data().add_lines({os.path.realpath(file): ran})
    with TemporaryDirectory() as folder:
        measured.json_report([file], outfile=f"{folder}/report.json")
        (report,) = json.loads(Path(folder, "report.json").read_bytes())["files"].values()
    # What is outside every function has no name, and ran when the engine was imported.
    functions = {name: each for name, each in report["functions"].items() if name}
    return Lines(
        counted=sum(each["summary"]["num_statements"] for each in functions.values()),
        missed={name: each["missing_lines"] for name, each in functions.items() if each["missing_lines"]},
    )


def missed_by_all(parts: list[Coverage]) -> Coverage:
    def common(module: str, function: str, lines: list[int]) -> list[int]:
        return [line for line in lines if all(line in part[module].missed.get(function, ()) for part in parts)]

    return {
        module: Lines(
            counted=lines.counted,
            missed={name: left for name, each in lines.missed.items() if (left := common(module, name, each))},
        )
        for module, lines in parts[0].items()
        if all(module in part for part in parts)
    }


def coverage_text(coverage: Coverage) -> str:
    rows = [f"reached {share_reached(*coverage.values())}. The lines that never ran:"]
    for module, lines in coverage.items():
        rows += ["", f"{module}: reached {share_reached(lines)}"]
        rows += (f"  {function}: {', '.join(map(str, missed))}" for function, missed in lines.missed.items())
    return "\n".join([*rows, ""])


def share_reached(*files: Lines) -> str:
    counted = sum(each.counted for each in files)
    reached = counted - sum(len(lines) for each in files for lines in each.missed.values())
    return f"{reached:,} of {counted:,} ({reached / max(1, counted):.1%})"
