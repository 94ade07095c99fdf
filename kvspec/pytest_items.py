"""The tests that `pytest --stateful` adds: a Hypothesis state machine for each set of features."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import combinations
from pathlib import Path
from typing import Any

import hypothesis
import pytest
from hypothesis.stateful import run_state_machine_as_test

from kvspec.engines.names import importable_engines, parse_engine
from kvspec.files.settings import load_settings
from kvspec.report.saved import DEFAULT_FOLDER, save
from kvspec.report.text import finding_text, printable
from kvspec.search.backends import Target, open_engine
from kvspec.search.machines import machine
from kvspec.search.shrinker import Shrinker
from kvspec.search.verdict import examine
from kvspec.spec.errors import KvspecError
from kvspec.spec.features import FEATURES, Features, parse_features
from kvspec.spec.finding import Finding
from kvspec.spec.scenario import Scenario

EVENTS_PER_EXAMPLE = 14
MIXED_EXAMPLES_FACTOR = 5
"""One test stands for all the larger sets of features, so it gets more examples."""


class Stateful:
    """The plugin's state for one pytest process: the engine, started when the first test needs it."""

    def __init__(self, config: pytest.Config) -> None:
        try:
            settings = load_settings(config.rootpath)
            engine = config.getoption("kvspec_engine")
            self.engine: str = (settings.engine or "") if engine is None else engine
            if not self.engine:
                raise KvspecError(
                    "--stateful needs an engine: pass --kvspec-engine, or set `engine` under "
                    f"[tool.kvspec] in pyproject.toml. Importable here: {', '.join(importable_engines())}. "
                    "vllm@VERSION installs a release"
                )
            parse_engine(self.engine)
            self.features = parse_features(FEATURES if settings.features is None else settings.features)
        except KvspecError as error:
            raise pytest.UsageError(str(error)) from None
        self.features_were_named = settings.features is not None
        self.folder = Path(settings.out or DEFAULT_FOLDER)
        self.not_checked: dict[str, None] = {}
        self.resources = ExitStack()
        self.opened: Target | KvspecError | None = None
        config.add_cleanup(self.resources.close)
        config.addinivalue_line("markers", "kvspec: a test that kvspec adds under --stateful")

    def target(self) -> Target:
        if self.opened is None:
            try:
                self.opened = self.resources.enter_context(open_engine(self.engine, self.features))
            except KvspecError as error:
                self.opened = error
        if isinstance(self.opened, KvspecError):
            raise self.opened
        return self.opened

    def pytest_ignore_collect(self, config: pytest.Config) -> bool | None:
        return config.getoption("stateful_only") or None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        """First, so that -k, -m and --deselect apply to these tests too."""
        items += session.genitems(Machines.from_parent(session, name="kvspec", nodeid="kvspec", plugin=self))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Properties of a report reach this process from xdist's workers too.
        self.not_checked |= {str(value): None for name, value in report.user_properties if name == "not checked"}

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for gap in self.not_checked:
            terminalreporter.write_line(printable(f"kvspec did not check {gap}"))


class Machines(pytest.Collector):
    def __init__(self, *, plugin: Stateful, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.plugin = plugin

    def collect(self) -> Iterator[pytest.Item]:
        features = [name for name in FEATURES if name in self.plugin.features]
        for size in range(3):
            for required in combinations(features, size):
                yield self._test("+".join(required) or "plain", frozenset(required), frozenset())
        if len(features) > 2:
            yield self._test("mixed", frozenset(), self.plugin.features)
        if self.plugin.engine == "reference":
            from kvspec.pytest_proofs import checks

            yield from (CheckTest.from_parent(self, name=name, check=check) for name, check in checks())

    def _test(self, label: str, required: Features, optional: Features) -> pytest.Item:
        name = f"contract[{self.plugin.engine}-{label}]"
        return MachineTest.from_parent(self, name=name, plugin=self.plugin, required=required, optional=optional)


class CheckTest(pytest.Item):
    def __init__(self, *, check: Callable[[], str | None], **arguments: Any) -> None:
        """`check` returns what is wrong, if anything."""
        super().__init__(**arguments)
        self.check = check
        self.add_marker("kvspec")

    def reportinfo(self) -> tuple[Path, None, str]:
        return self.path, None, self.name

    def runtest(self) -> None:
        try:
            problem = self.check()
        except KvspecError as error:
            problem = f"kvspec: {error}"
        if problem:
            pytest.fail(problem, pytrace=False)


class MachineTest(CheckTest):
    def __init__(self, *, plugin: Stateful, required: Features, optional: Features, **arguments: Any) -> None:
        super().__init__(check=lambda: self._problem(plugin.target()), **arguments)
        self.plugin, self.required, self.optional = plugin, required, optional

    def _problem(self, target: Target) -> str | None:
        for feature in sorted(self.required.intersection(target.lacking)):
            reason = f"the feature {feature}: {target.lacking[feature]}"
            if self.plugin.features_were_named:
                return f"the engine lacks {reason}"
            self.user_properties.append(("not checked", reason))
            pytest.skip(reason)
        verdicts: Counter[str] = Counter()
        failures: list[Finding] = []

        def check(scenario: Scenario) -> None:
            result = examine(target.backend, scenario)
            verdicts[result.verdict] += 1
            gaps = (("not checked", gap) for gap in result.not_checked)
            self.user_properties += [gap for gap in gaps if gap not in self.user_properties]
            if result.finding:
                failures.append(result.finding)
                raise AssertionError(result.finding.key)

        try:
            optional = self.optional.difference(target.lacking)
            run_state_machine_as_test(machine(self.name, self.required, optional, check), settings=self._settings())
        except (AssertionError, hypothesis.errors.Flaky):
            if not failures:
                raise
            return self._report(target, failures[-1])
        if verdicts["inconclusive"]:
            return "inconclusive: a drain reached its step limit"
        if not verdicts["holds"]:
            pytest.skip("no request ran: the engine refuses or lacks every config with these features")
        return None

    def _settings(self) -> hypothesis.settings:
        """The user's Hypothesis profile, but with kvspec's shrinker in place of its own."""
        profile, phase = hypothesis.settings(), hypothesis.Phase
        return hypothesis.settings(
            max_examples=profile.max_examples * (MIXED_EXAMPLES_FACTOR if self.optional else 1),
            stateful_step_count=EVENTS_PER_EXAMPLE,
            phases=[each for each in profile.phases if each not in (phase.shrink, phase.explain)],
            deadline=None,
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
        )

    def _report(self, target: Target, failure: Finding) -> str:
        finding = Shrinker(target.backend, failure).shrink()
        if finding is None:
            return f"inconclusive: {failure.key} was seen, but not confirmed in a fresh worker"
        return finding_text(save(finding, self.plugin.engine, self.plugin.folder))
