"""What a page points to: a failing step, a wrong block's writer and reader, a cycle, or the fields that differ."""

from dataclasses import asdict
from itertools import takewhile
from typing import Any

from kvspec.report.viewer.blocks import Touch
from kvspec.report.viewer.frames import MOST_BLOCKS, Reel
from kvspec.report.words import printable
from kvspec.spec.finding import Finding, Place, Side, Violation
from kvspec.spec.trace import Run
from kvspec.subjects.comparison import first_difference, outcome_difference

HITS_SHOWN = 4


def failure(finding: Finding) -> dict[str, Any]:
    violation = finding.violation
    reel = Reel(finding.run, violation.place)
    last = len(reel.frames) - 1
    cycle = reel.cycle() if violation.clause == "livelock" else None
    touches = _history_of_the_block(reel, violation) if violation.property == "kv-content" else []
    for role, touch in touches:
        if role == "Writer" and touch.request:
            reel.frames[touch.step].marks.append((touch.request, "wrote"))
    return {
        "touches": touches,
        "cycle": [(step, printable(reel.frames[step].text)) for step in cycle or ()],
        "steps": {
            "sides": [_side("", reel)],
            "marked": (cycle.start, cycle.stop) if cycle else (last, last + 1),
            "kind": "cycle" if cycle else "failure",
        },
    }


def _history_of_the_block(reel: Reel, violation: Violation) -> list[tuple[str, Touch]]:
    """Of a block that was read wrongly: its last writer, who has hit it since, and its reader."""
    place, last = violation.place, len(reel.frames) - 1
    if place.block is None:
        return []
    late = [it for it in reel.blocks.touches if it.step == last and it.follows_reads]
    early = [it for it in reel.blocks.touches if it not in late]
    # Only hits come after the writer.
    rows = [("Writer", it) for it in early if it.is_write][-1:]
    rows += [("", it) for it in takewhile(lambda it: not it.is_write, reversed(early))][:HITS_SHOWN][::-1]
    wanted = f"its own KV for position {place.position}" if place.position is not None else "the KV of its own item"
    if violation.clause == "wrong-state":
        start = next(work["start"] for work in reel.frames[last].work if work["request"] == place.request)
        wanted = f"its own state after {start} tokens"
    return [
        *rows,
        ("Reader", Touch(last, place.request, f"reads it, and needs {wanted}")),
        *(("Too late", it) for it in late),
    ]


def difference(finding: Finding) -> dict[str, Any]:
    kind, ran = finding.violation.clause, [side for side in finding.sides if isinstance(side.outcome, Run)]
    runs = [side.outcome for side in ran if isinstance(side.outcome, Run)]
    # Only where the verdicts differ does a trace end with its own violation.
    places = [side.violation.place if side.violation and kind == "verdict" else Place() for side in ran]
    reels = list(map(Reel, runs, places))
    found = (compare(*runs) for compare in (first_difference, outcome_difference) if len(runs) == 2)
    found_again = next((each for each in found if each and finding.violation.message.startswith(each.what)), None)
    steps: int | None = None
    if kind in ("refusal", "layout"):
        when = "at start-up, before any step"
    elif kind == "verdict":
        steps = min(len(reel.frames) for side, reel in zip(ran, reels, strict=True) if side.violation)
    elif found_again and found_again.records:
        steps = max(len(reel.frames) for reel in reels)
    else:
        when = "in what clients get in the end"
    fields = [
        *(found_again.fields if found_again else ()),
        ("the contract, in the whole run", *map(_verdict, finding.sides)),
    ]
    if kind == "refusal":
        fields.insert(0, ("the config", *(_start(side) for side in finding.sides)))
    sides = [_side(side.engine, reel) for side, reel in zip(ran, reels, strict=True)]
    return {
        "engines": [printable(side.engine) for side in finding.sides],
        "when": when if steps is None else steps,
        "fields": [tuple(map(printable, row)) for row in fields if row[1:] != ("none", "none")],
        "steps": any(run.trace for run in runs)
        and {"sides": sides, "marked": (steps - 1, steps) if steps else (0, 0), "kind": "difference"},
    }


def _start(side: Side) -> str:
    return "accepted" if isinstance(side.outcome, Run) else f"refused: {side.outcome.reason}"


def _verdict(side: Side) -> str:
    if not isinstance(side.outcome, Run):
        return "not run"
    return f"breaks the contract: {side.violation.message}" if side.violation else "holds"


def _side(engine: str, reel: Reel) -> dict[str, Any]:
    layout = reel.history.layout
    return {
        "engine": printable(engine),
        "place": asdict(reel.blocks.place),
        "pool": layout.pool_blocks,
        "reserved": layout.reserved,
        "caches": layout.prefix_cache,
        "groups": [{"kind": group.kind, "block": group.block_size, "span": group.span} for group in layout.groups],
        "isTooLarge": reel.entries > MOST_BLOCKS,
        "frames": reel.as_data(),
    }
