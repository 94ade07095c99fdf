"""What the figures in a server's log look like."""

from typing import NamedTuple

from kvspec.lint.launches.logs import Log, Stats

FULL_PERCENT = 90
SILENT_LINES = 3
"""A long prompt also shows no throughput for a line or two, as it counts only once it has been read."""

_DUMP = "take `py-spy dump` of the engine core and of each worker"


class Reading(NamedTuple):
    is_stall: bool
    text: str


def read_stats(log: Log, hangs: bool) -> Reading:
    """`hangs` says whether kvspec has made the scheduler hang at this config."""
    stats = log.stats
    stalled = [each for each in stats if each.waiting and not each.running and not _is_passing(each, stats)]
    if stalled:
        ended = "" if stalled[-1] is stats[-1] else ", which later ends"
        return Reading(
            True, f"a stall with {stalled[-1].waiting} waiting and none running{ended}. {_cause(stalled, log, hangs)}"
        )
    last = stats[-SILENT_LINES:]
    is_silent = bool(last) and all(each.running and not each.tokens_per_second for each in last)
    if is_silent and log.worker_trouble:
        return Reading(True, f"requests run, but no token comes. {_worker(log)}")
    if is_silent and hangs:
        return Reading(True, "requests run, but no token comes. That fits the scheduler's hang above: apply a fix")
    if is_silent:
        doubt = (
            "It looks like a hung worker"
            if len(last) == SILENT_LINES
            else "We can't tell a hung worker from a long prompt"
        )
        return Reading(True, f"requests run, but no token comes. {doubt}: {_DUMP}")
    if log.worker_trouble and not log.served_after_trouble:
        return Reading(True, _worker(log))
    if last and last[-1].waiting and last[-1].tokens_per_second:
        limit = "the cache is full" if last[-1].cache_percent >= FULL_PERCENT else "the cache has room"
        return Reading(
            False,
            f"no stall. Requests wait while others run and {limit}. It looks like overload: add capacity",
        )
    return Reading(False, "no stall" if stats else "")


def _is_passing(line: Stats, stats: list[Stats]) -> bool:
    """A line can fall between two batches."""
    return bool(line.tokens_per_second and line is not stats[-1] and stats[-1].tokens_per_second and stats[-1].running)


def _worker(log: Log) -> str:
    return f'It looks like a hung worker, as the log says "{log.worker_trouble}": {_DUMP}'


def _cause(stalled: list[Stats], log: Log, hangs: bool) -> str:
    if hangs:
        return "It looks like the scheduler, since kvspec made it hang at this config: apply a fix above"
    if log.worker_trouble:
        return _worker(log)
    if stalled[-1].cache_percent >= FULL_PERCENT:
        return (
            "It looks like overload of the cache, by requests that hold blocks without running, as for a KV transfer: "
            "check the connector and its peer"
        )
    advice = "note the length of the oldest waiting prompt, and abort it to see whether the queue moves"
    if len(stalled) > 1 and not stalled[-1].tokens_per_second:
        return f"It looks like the scheduler, as the cache has room, but kvspec did not reproduce it: {advice}"
    return f"We can't tell why from one line: paste a longer log, {advice}"
