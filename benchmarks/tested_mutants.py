"""Do the quick tests notice a small change to `spec/`, `harness/` or `contract/`, or to those of the buckets?

The changes are those of mutants.py, and also `and` for `or`, `+` for `-`, and the reverse. Each mutant runs in a fork,
against the tests that reach its line, quickest first. It fails if a mutant gets past them that
equivalent_mutants.toml does not list, or if that file lists one that does not.
"""

import ast
import copy
import gc
import inspect
import os
import pkgutil
import resource
import signal
import sys
import tomllib
from argparse import ArgumentParser, FileType
from collections import Counter, defaultdict
from importlib import import_module
from pathlib import Path
from time import process_time

import pytest
from _pytest.runner import runtestprotocol
from mutants import changes

import kvspec
from kvspec.solver.edits import rewritten, source_of

HERE = Path(__file__).parent
PARTS = ("contract", "harness", "spec", "buckets.contract", "buckets.spec")
TESTS = (
    "spec",
    "harness",
    "contract",
    *(f"buckets/test_{each}.py" for each in ("spec", "reach", "clauses", "settings")),
)
EQUIVALENT = {
    f"{function}: {change}"
    for function, reasons in tomllib.loads((HERE / "equivalent_mutants.toml").read_text()).items()
    for change in reasons
}
SLOWEST_TEST, SECONDS = 2, 10
OPPOSITES = {ast.And: ast.Or, ast.Or: ast.And, ast.Add: ast.Sub, ast.Sub: ast.Add}
MODULES = [
    import_module(each.name)
    for each in pkgutil.walk_packages(kvspec.__path__, "kvspec.")
    if each.name.removeprefix("kvspec.").startswith(PARTS)
]
FILES = {module.__file__ for module in MODULES}


def members(module):
    classes = [each for each in vars(module).values() if inspect.isclass(each)]
    return [each for owner in (module, *classes) for each in vars(owner).values()]


def functions(module):
    found = (inspect.unwrap(getattr(each, "fget", getattr(each, "func", each))) for each in members(module))
    own = (each for each in found if inspect.isfunction(each) and each.__code__.co_filename == module.__file__)
    return list(dict.fromkeys(each for each in own if not each.__closure__))


def more_changes(node):
    yield from list(changes(node))[:1]
    if isinstance(node, ast.BoolOp | ast.BinOp) and (opposite := OPPOSITES.get(type(node.op))):
        yield lambda twin: setattr(twin, "op", opposite())


def mutants(function):
    """Each with its line, and a name that edits elsewhere leave as it is. The text of messages is left alone."""
    original, seen = source_of(function), Counter()
    nodes = list(ast.walk(original))
    parents = {child: index for index, node in enumerate(nodes) for child in ast.iter_child_nodes(node)}
    in_text = {part for node in nodes if isinstance(node, ast.JoinedStr) for part in ast.walk(node)}
    in_body = {node for statement in original.body for node in ast.walk(statement)} - in_text
    for index, node in enumerate(nodes):
        for change in more_changes(node) if node in in_body else ():
            changed = list(ast.walk(mutant := copy.deepcopy(original)))
            change(changed[index])
            shown = ast.unparse(changed[parents[node] if isinstance(node, ast.Constant | ast.Name) else index])
            name = f"{function.__module__.removeprefix('kvspec.')}.{function.__qualname__}: {shown.splitlines()[0]}"
            seen[name] += 1
            line = function.__code__.co_firstlineno + node.lineno - 1
            yield line, name if seen[name] == 1 else f"{name} ({seen[name]})", mutant


def passes(item):
    for module in MODULES:
        for each in members(module):
            if hasattr(each, "cache_clear"):
                each.cache_clear()
    return not any(report.failed for report in runtestprotocol(item, log=False))


def tests_by_line(items):
    reaching, seconds = defaultdict(list), {}
    for item in items:
        lines, began = set(), process_time()

        def trace(frame, event, argument, lines=lines):
            if frame.f_code.co_filename in FILES:
                lines.add((frame.f_code.co_filename, frame.f_lineno))
                return trace
            return None

        sys.settrace(trace)
        assert passes(item), item
        sys.settrace(None)
        seconds[item] = process_time() - began
        for line in lines if seconds[item] < SLOWEST_TEST else ():
            reaching[line].append(item)
    return {line: sorted(tests, key=seconds.get) for line, tests in reaching.items()}


def survives(function, mutant, tests):
    if not (child := os.fork()):
        signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)
        resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))
        with rewritten(function, mutant):
            os._exit(not all(map(passes, tests)))
    return os.waitpid(child, 0)[1] == 0


class Mutation:
    def __init__(self, is_wanted):
        self.is_wanted, self.fates = is_wanted, {}

    def pytest_runtestloop(self, session):
        assert not session.testsfailed, "the tests cannot be collected"
        reaching = tests_by_line(session.items)
        gc.freeze()
        for function in (each for module in MODULES for each in functions(module)):
            for line, name, mutant in mutants(function):
                if self.is_wanted(name):
                    tests = reaching.get((function.__code__.co_filename, line))
                    self.record(name, is_caught=bool(tests) and not survives(function, mutant, tests))
        return True

    def record(self, name, is_caught):
        if name in EQUIVALENT:
            self.fates[name] = "listed but caught" if is_caught else "equivalent"
        else:
            self.fates[name] = "caught" if is_caught else "survived"
        if self.fates[name] not in ("caught", "equivalent"):
            print(f"{self.fates[name]}: {name}", flush=True)


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", default=[""], help="only these, such as contract.memory")
    parser.add_argument("--again", type=FileType(), help="only the mutants that this earlier output names")
    arguments = parser.parse_args()
    again = arguments.again and {line.strip().partition(": ")[2] for line in arguments.again}

    def is_wanted(name):
        return name.startswith(tuple(arguments.prefixes)) and (again is None or name in again)

    mutation, folders = Mutation(is_wanted), [str(HERE.parent / "tests" / each) for each in TESTS]
    status = pytest.main(["-qs", "--tb=no", "--assert=plain", *folders], [mutation])
    for name in filter(is_wanted, sorted(EQUIVALENT.difference(mutation.fates))):
        print(f"listed but gone: {name}")
        mutation.fates[name] = "listed but gone"
    counts = Counter(mutation.fates.values())
    print(", ".join(f"{count} {fate}" for fate, count in counts.items()))
    return bool(status or not counts or counts.keys() - {"caught", "equivalent"})


if __name__ == "__main__":
    sys.exit(main())
