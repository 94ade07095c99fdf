"""What a project has set for `pytest --stateful`, and its engine, which starts when the first test needs it."""

from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import cast

import pytest

from kvspec.buckets.spec.config import BUCKET_FEATURES
from kvspec.engines.names import importable_engines
from kvspec.files.baselines import load_baseline
from kvspec.files.scenarios import load_corpus
from kvspec.files.settings import load_settings
from kvspec.report.saved import DEFAULT_FOLDER, save
from kvspec.report.text import finding_text
from kvspec.spec.errors import KvspecError
from kvspec.spec.features import FEATURES, parse_features
from kvspec.spec.finding import Finding, covering
from kvspec.spec.kinds import AnyFinding
from kvspec.subjects.backends import Target
from kvspec.subjects.subjects import AnyTarget, have_buckets, open_target
from kvspec.triage.triage import Triage


class Project:
    def __init__(self, config: pytest.Config) -> None:
        settings = load_settings(config.rootpath)
        engine = config.getoption("kvspec_engine")
        self.engine = settings.declared((settings.engine or "") if engine is None else engine)
        if not self.engine:
            raise KvspecError(
                "--stateful needs an engine: pass --kvspec-engine, or set `engine` under [tool.kvspec] in "
                f"pyproject.toml. Importable here: {', '.join(importable_engines())}. vllm@VERSION installs a release"
            )
        self.has_buckets = have_buckets(self.engine)
        offered = BUCKET_FEATURES if self.has_buckets else FEATURES
        named = settings.features_among(offered)
        self.features = parse_features(offered if named is None else named, offered)
        self.features_were_named = named is not None
        self.seed = settings.seed or 0
        self.folder = Path(settings.out or DEFAULT_FOLDER)
        baseline = config.getoption("kvspec_baseline") or settings.baseline
        self.baseline = load_baseline(Path(baseline)) if baseline else []
        corpus = config.getoption("kvspec_corpus") or settings.corpus
        self.corpus = load_corpus(Path(corpus)) if corpus else {}
        self._resources = ExitStack()
        self._opened: AnyTarget | KvspecError | None = None
        config.add_cleanup(self._resources.close)

    def target(self) -> Target:
        return cast(Target, self.opened())

    def opened(self) -> AnyTarget:
        if self._opened is None:
            try:
                self._opened = self._resources.enter_context(open_target(self.engine, self.has_buckets, self.features))
            except KvspecError as error:
                self._opened = error
        if isinstance(self._opened, KvspecError):
            raise self._opened
        return self._opened

    def news_in(self, failure: Finding) -> Finding | None:
        """A failure that uses many features looks covered more easily than its shrunk form, so some are shrunk."""
        if not covering(self.baseline, failure):
            return failure
        self._triage.consider(failure)
        findings = self._triage.findings
        return findings.pop() if findings and not covering(self.baseline, findings[-1]) else None

    def report(self, finding: AnyFinding) -> str:
        return finding_text(save(finding, self.engine, self.folder))

    @cached_property
    def _triage(self) -> Triage:
        return Triage(self.target(), stopped=lambda: False)
