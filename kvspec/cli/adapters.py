"""`kvspec conformance`, and what `kvspec engines` says is checked."""

from rich.table import Table

from kvspec.cli.live import live_progress
from kvspec.cli.outputs import plain_console
from kvspec.contract.judge import PROPERTIES
from kvspec.report.words import printable
from kvspec.spec.features import FEATURES
from kvspec.subjects.backends import open_engine
from kvspec.subjects.conformance import conformance
from kvspec.subjects.scope import NEWEST, Scope, scope_of


def check_adapter(engine: str) -> int:
    with live_progress() as progress, open_engine(engine, frozenset(FEATURES), progress) as target:
        results = list(conformance(target))
    for name, sentence, problem in results:
        print(f"{'FAILED' if problem else 'passed'}: {name}: {sentence}")
        if problem:
            print(printable(f"  {problem}"))
    return int(any(problem for *_, problem in results))


def show_newest() -> None:
    print("Checked on the newest release of each:")
    _show(NEWEST)
    print("An older release, a plugin or another package's engine may have less: see `kvspec engines show ENGINE`.")
    print("vllm-gaudi's buckets have properties of their own.\n")


def show_one(engine: str) -> None:
    with live_progress() as progress, open_engine(engine, frozenset(FEATURES), progress) as target:
        _show({printable(target.description): scope_of(target)})
    for feature, reason in target.lacking.items():
        print(printable(f"no {feature}: {reason}"))


def _show(scopes: dict[str, Scope]) -> None:
    for heading, names in (("feature", FEATURES), ("property", PROPERTIES)):
        table = Table(heading, *scopes, box=None)
        checked = [scope.features if heading == "feature" else scope.properties for scope in scopes.values()]
        for name in names:
            table.add_row(name, *("yes" if name in each else "-" for each in checked))
        plain_console().print(table)
        print()
