"""The tests that `pytest --stateful` adds on an engine with buckets: a search for each strategy.

A lookup keeps no state, so there is no machine. Each search takes its number of configs from Hypothesis's profile.
"""

from collections.abc import Iterator
from typing import Any, cast

import hypothesis
import pytest

from kvspec.buckets.search.campaign import search_buckets
from kvspec.buckets.search.configs import SOURCES
from kvspec.buckets.search.targets import BucketTarget
from kvspec.search.plan import Plan
from kvspec.search.summary import Summary
from kvspec.stateful.items import CheckTest
from kvspec.stateful.project import Project
from kvspec.triage import known


class BucketTest(CheckTest):
    def __init__(self, *, project: Project, source: str, **arguments: Any) -> None:
        super().__init__(check=self._problem, **arguments)
        self.project, self.source = project, source

    def _problem(self) -> str | None:
        project, target = self.project, cast(BucketTarget, self.project.opened())
        if self.source in target.lacking:
            reason = f"the feature {self.source}: {target.lacking[self.source]}"
            if project.features_were_named and self.source in project.features:
                return f"the engine lacks {reason}"
            self.user_properties.append(("not checked", reason))
            pytest.skip(reason)
        features = project.features.difference(SOURCES) | {self.source}
        summary = Summary(project.engine, about_buckets=True)
        search_buckets(
            target, Plan(project.seed, scenarios=hypothesis.settings().max_examples, features=features), summary
        )
        self.user_properties += [("not checked", gap) for gap in summary.not_checked]
        known.excuse_by_baseline(project.baseline, summary)
        if summary.findings:
            return "\n\n".join(map(project.report, summary.findings))
        if summary.reason:
            return f"inconclusive: {summary.reason}"
        if summary.known:
            pytest.xfail(f"in the baseline: {', '.join(sorted({finding.key for finding, _ in summary.known}))}")
        return None


def bucket_tests(parent: pytest.Collector, project: Project) -> Iterator[pytest.Item]:
    for source in [name for name in SOURCES if name in project.features] or SOURCES:
        yield BucketTest.from_parent(parent, name=f"buckets[{project.engine}-{source}]", project=project, source=source)
