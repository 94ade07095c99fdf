"""The kinds of test: any check, a saved scenario, and a Hypothesis state machine."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hypothesis
import pytest
from hypothesis.stateful import run_state_machine_as_test

from kvspec.generate.machines import machine
from kvspec.spec.errors import KvspecError
from kvspec.spec.features import Features
from kvspec.spec.finding import Finding, covering
from kvspec.spec.kinds import AnyScenario
from kvspec.spec.scenario import Scenario
from kvspec.stateful.project import Project
from kvspec.subjects.subjects import examine_saved
from kvspec.triage.shrinker import Shrinker

EVENTS_PER_EXAMPLE = 14
MIXED_EXAMPLES_FACTOR = 5
"""One test stands for all the larger sets of features, so it gets more examples."""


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


def replay_saved(project: Project, scenario: AnyScenario) -> str | None:
    result = examine_saved(project.opened(), scenario)
    if result.finding and covering(project.baseline, result.finding):
        pytest.xfail(f"in the baseline: {result.finding.key}")
    if result.finding:
        return project.report(result.finding)
    if result.verdict == "unsupported":
        pytest.skip(result.reason)
    return f"inconclusive: {result.reason}" if result.verdict == "inconclusive" else None


class MachineTest(CheckTest):
    def __init__(self, *, project: Project, required: Features, optional: Features, **arguments: Any) -> None:
        super().__init__(check=self._problem, **arguments)
        self.project, self.required, self.optional = project, required, optional

    def _problem(self) -> str | None:
        target = self.project.target()
        for feature in sorted(self.required.intersection(target.lacking)):
            reason = f"the feature {feature}: {target.lacking[feature]}"
            if self.project.features_were_named:
                return f"the engine lacks {reason}"
            self.user_properties.append(("not checked", reason))
            pytest.skip(reason)
        verdicts: Counter[str] = Counter()
        failures: list[Finding] = []
        known: set[str] = set()

        def check(scenario: Scenario) -> None:
            result = target.examine(scenario)
            verdicts[result.verdict] += 1
            gaps = (("not checked", gap) for gap in result.not_checked)
            self.user_properties += [gap for gap in gaps if gap not in self.user_properties]
            if result.finding and (news := self.project.news_in(result.finding)):
                failures.append(news)
                raise AssertionError(news.key)
            if result.finding:
                known.add(result.finding.key)

        try:
            optional = self.optional.difference(target.lacking)
            run_state_machine_as_test(
                machine(self.name, self.required, optional, check, target.sizes), settings=self._settings()
            )
        except (AssertionError, hypothesis.errors.Flaky):
            if not failures:
                raise
            return self._report(failures[-1])
        if verdicts["inconclusive"]:
            return "inconclusive: a drain reached its step limit"
        if known:
            pytest.xfail(f"in the baseline: {', '.join(sorted(known))}")
        if not verdicts["holds"]:
            pytest.skip("no request ran: the engine refuses or lacks every config with these features")
        return None

    def _settings(self) -> hypothesis.settings:
        """The user's Hypothesis profile, but with kvspec's shrinker in place of its own."""
        profile, phase = hypothesis.settings(), hypothesis.Phase
        return hypothesis.settings(
            max_examples=profile.max_examples * (MIXED_EXAMPLES_FACTOR if self.optional and not self.required else 1),
            stateful_step_count=EVENTS_PER_EXAMPLE,
            phases=[each for each in profile.phases if each not in (phase.shrink, phase.explain)],
            deadline=None,
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
        )

    def _report(self, failure: Finding) -> str:
        finding = Shrinker(self.project.target(), failure).shrink()
        if finding is None:
            return f"inconclusive: {failure.key} was seen, but not confirmed in a fresh worker"
        return self.project.report(finding)
