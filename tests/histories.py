"""Histories that are written out, so that a test of the contract can stand on either side of a clause's edge."""

from kvspec import Config, Group, Work, plain_layout
from kvspec.contract.history import History
from kvspec.spec.finding import key_of
from kvspec.spec.trace import Arrived, Scheduled, Settled

RUNNING = {"running": True, "was_admitted": True}
DECODING = RUNNING | {"computed": 10, "delivered": 1}
MAMBA = plain_layout(Config(groups=(Group("mamba"),))).groups


def history_of(*requests, declared=None, **states):
    """The requests have arrived. `states` overwrites what the history has for each."""
    history = History(plain_layout(Config(token_budget=8, max_running=2), **{"policy": "fcfs"} | (declared or {})))
    for time, request in enumerate(requests):
        history.enter(Arrived(request, 0 if request.tied else time))
        vars(history.requests[request.request]).update(states.get(request.request, {}))
    return history


def started(*requests, blocks, **declared):
    """Each request named in `blocks` has been given those, and has computed as much of its prompt as they hold."""
    history = history_of(*requests, declared={"token_budget": 256, "max_running": 4} | declared)
    held = {name: (table,) for name, table in blocks.items()}
    counts = {name: min(history.requests[name].prompt, 16 * len(table)) for name, table in blocks.items()}
    issue(
        history,
        Scheduled([Work(name, 0, counts[name], admitted=True, new_blocks=held[name]) for name in held], 0, held),
    )
    return history


def issue(history, step, settles=True):
    chunks = history.chunks(step)
    history.enter_step(step, chunks)
    if settles:
        history.enter(Settled([]))
    return chunks


def keys(violations):
    return [key_of(each) for each in violations]
