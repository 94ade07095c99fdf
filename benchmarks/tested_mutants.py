"""Do the quick tests notice a small change to `spec/` or `contract/`? Usage: tested_mutants.py [MODULE...]

The changes are those of mutants.py, and also `and` for `or`, `+` for `-`, and the reverse. Each mutant runs in a fork,
against the tests that reach its line, quickest first. A module is named by its end, as `contract.ledger`.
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
from collections import Counter, defaultdict
from importlib import import_module
from pathlib import Path
from time import process_time

import pytest
from _pytest.runner import runtestprotocol
from mutants import changes

from kvspec import contract, spec
from kvspec.solver.edits import rewritten, source_of

TESTS = ("spec", "contract", "files/test_scenarios.py", "reference/test_features.py")
SLOWEST_TEST, SECONDS = 2, 10
OPPOSITES = {ast.And: ast.Or, ast.Or: ast.And, ast.Add: ast.Sub, ast.Sub: ast.Add}
MODULES = [
    import_module(each.name)
    for package in (contract, spec)
    for each in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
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
    """Each with its line. The text of messages is left alone."""
    original = source_of(function)
    in_text = {part for node in ast.walk(original) if isinstance(node, ast.JoinedStr) for part in ast.walk(node)}
    in_body = {node for statement in original.body for node in ast.walk(statement)} - in_text
    for index, node in enumerate(ast.walk(original)):
        for change in more_changes(node) if node in in_body else ():
            change(changed := list(ast.walk(mutant := copy.deepcopy(original)))[index])
            name = f"`{ast.unparse(changed)}` for `{ast.unparse(node)}`"
            yield function.__code__.co_firstlineno + node.lineno - 1, name, mutant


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
    def pytest_runtestloop(self, session):
        reaching, counts = tests_by_line(session.items), Counter()
        gc.freeze()
        for module in (each for each in MODULES if each.__name__.endswith(tuple(sys.argv[1:]) or "")):
            for function in functions(module):
                for line, name, mutant in mutants(function):
                    tests = reaching.get((module.__file__, line))
                    fate = "unreached" if not tests else "survived" if survives(function, mutant, tests) else "caught"
                    counts[fate] += 1
                    if fate != "caught":
                        print(f"{fate}: {module.__name__}:{line}: {name}", flush=True)
        print(", ".join(f"{count} {fate}" for fate, count in counts.items()))
        return True


if __name__ == "__main__":
    folder = Path(__file__).parents[1] / "tests"
    pytest.main(["-qs", "--tb=no", "--assert=plain", *(str(folder / each) for each in TESTS)], [Mutation()])
