"""A trace as the frames that the page steps through. Each has only what has changed, so long traces stay small."""

from dataclasses import dataclass, field
from typing import Any

from kvspec.report.steps import step_text
from kvspec.report.words import event_text, printable
from kvspec.spec.arithmetic import BlockId, blocks_for
from kvspec.spec.layout import Layout
from kvspec.spec.trace import (
    Aborted,
    Arrived,
    BlocksByGroup,
    Continued,
    Crashed,
    Drained,
    Idle,
    InputEnded,
    Paused,
    Record,
    Run,
    Scheduled,
    Settled,
    WasReset,
    Work,
    has_only_grown,
)

MOST_BLOCKS = 500_000
"""Past this many entries of block tables, a page shows the timeline alone."""

_ENDINGS = {"length": "at its length limit", "stop": "at a stop token", "error": "in an error"}
_DRAINS = {"idle": "idle", "stalled": "stalled", "cycling": "repeating one step", "limit": "still at work"}
_IDLE = "the engine says that it has no work"


@dataclass
class Frame:
    """A step, with what comes just before it and what follows before the next."""

    before: list[str] = field(default_factory=list)
    text: str = ""
    after: list[str] = field(default_factory=list)
    arrived: list[str] = field(default_factory=list)
    ended: list[str] = field(default_factory=list)
    marks: list[tuple[str, str]] = field(default_factory=list)
    work: list[dict[str, Any]] = field(default_factory=list)
    held: list[tuple[str, list[tuple[int, tuple[BlockId, ...]]]]] = field(default_factory=list)
    """For each group, how many of its blocks a request keeps, and those after them."""
    free: int | None = None
    emptied: bool | None = None


def frames_of(run: Run) -> list[dict[str, Any]]:
    """Requests are in lists and never keys, since a name such as `__proto__` is no safe key in a browser."""
    reel = _Reel(run.layout)
    for record in run.trace:
        reel.enter(record)
    if reel.coming != Frame() or not reel.frames:
        reel.frames.append(reel.coming)
    left_out = {"held"} if reel.blocks > MOST_BLOCKS else set()
    for work in (work for frame in reel.frames for work in frame.work if left_out):
        work["groups"] = []
    shown = (vars(frame).items() for frame in reel.frames)
    return [
        {name: value for name, value in fields if value not in ([], "", None) and name not in left_out}
        for fields in shown
    ]


class _Reel:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.frames: list[Frame] = []
        self.coming = Frame()
        self.held: dict[str, BlocksByGroup] = {}
        self.computed: dict[str, int] = {}
        self.blocks = 0

    def enter(self, record: Record) -> None:
        coming = self.coming
        latest = self.frames[-1] if self.frames and coming == Frame() else coming
        match record:
            case Scheduled():
                self._step(record)
            case Arrived(request, _):
                coming.before.append(printable(event_text(request)))
                coming.arrived.append(request.request)
            case Continued(turn):
                coming.before.append(event_text(turn))
            case InputEnded(name):
                coming.before.append(f"the input of {name} ends")
            case Aborted(name):
                coming.before.append(f"the client aborts {name}")
                coming.ended.append(name)
            case Paused(mode):
                coming.before.append(f"pause in the mode {mode}" if mode else "resume")
            case WasReset(done, preempted):
                coming.before.append(f"a reset of the prefix cache is {'done' if done else 'declined'}")
                coming.marks += ((name, "preempted") for name in preempted)
                coming.emptied = coming.emptied or done
            case Settled(outputs):
                for output in outputs:
                    ending = f", and ends {_ENDINGS.get(output.ending, 'early')}" if output.ending else ""
                    latest.after.append(f"{output.request} is sent {output.tokens or 'no token'}{ending}")
                    latest.ended += [output.request] * bool(output.ending)
            case Idle():
                latest.after += [_IDLE] * (_IDLE not in latest.after)
            case Drained(end, _):
                latest.after.append(f"the scenario ends, with the engine {_DRAINS[end]}")
            case Crashed(_, _, detail):
                coming.after.append(printable(f"the engine dies: {detail}"))

    def _step(self, step: Scheduled) -> None:
        frame, self.coming = self.coming, Frame()
        self.frames.append(frame)
        frame.before, frame.after = frame.before + frame.after, []
        frame.text, frame.free = step_text(step), step.free
        marks = {
            "refused": step.refused,
            "preempted": step.preempted,
            "loading": [load.request for load in step.traffic.loads],
            "sending": list(step.traffic.sends),
        }
        frame.marks += ((name, mark) for mark, names in marks.items() for name in dict.fromkeys(names))
        frame.work = list(map(self._work, step.work))
        for name in step.held:
            before = self.held.get(name) or ((),) * len(self.layout.groups)
            self.held[name] = now = step.holding(name, before)
            kept = [len(old) * has_only_grown(old, new) for old, new in zip(before, now, strict=False)]
            changes = [(count, blocks[count:]) for count, blocks in zip(kept, now, strict=False)]
            frame.held.append((name, changes))
            self.blocks += sum(len(blocks) for _, blocks in changes)

    def _work(self, work: Work) -> dict[str, Any]:
        groups: list[dict[str, Any]] = []
        # An announced start may run ahead by the rejected drafts in flight.
        start = work.start if work.admitted else min(work.start, self.computed.get(work.request, work.start))
        end = start + work.count
        self.computed[work.request] = end - work.drafts + work.accepted
        for index, group in enumerate(self.layout.groups):
            first = group.first_read(start)
            seen: dict[str, Any] = {"first": first}
            if work.accesses:
                seen |= {"read": work.accesses[index].read, "written": work.accesses[index].written}
            else:
                seen["new"] = work.new_blocks[index] if index < len(work.new_blocks) else ()
                seen["columns"] = [
                    first // group.block_size,
                    start // group.block_size,
                    blocks_for(end, group.block_size),
                ]
            self.blocks += len(seen.get("new", ())) + len(seen.get("read", ()))
            groups.append(seen)
        return {
            "request": work.request,
            "start": start,
            "count": work.count,
            "fresh": work.admitted,
            "groups": groups,
        }
