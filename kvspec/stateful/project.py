"""What a project has set for `pytest --stateful`, and its engine, which starts when the first test needs it."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from kvspec.engines.names import importable_engines
from kvspec.files.baselines import Baseline, load_baseline
from kvspec.files.corpus import Corpus, load_corpus
from kvspec.files.settings import Settings, load_settings
from kvspec.registry.kinds import AnyFile, features_set, kind_of, waivers_set
from kvspec.report.saved import DEFAULT_FOLDER, UNSAVED, Saved, save
from kvspec.report.text import finding_text
from kvspec.search.opening import Engines
from kvspec.spec.errors import KvspecError
from kvspec.spec.finding import AnyFinding
from kvspec.triage.baselines import replay_baseline
from kvspec.triage.triage import Triage


def engines_named(config: pytest.Config, settings: Settings) -> Engines:
    given = config.getoption("kvspec_engine")
    if not (name := settings.engine if given is None else given):
        raise KvspecError(
            "kvspec needs an engine: pass --kvspec-engine, or set `engine` under [tool.kvspec] in "
            f"pyproject.toml. Importable here: {', '.join(importable_engines())}. vllm@VERSION installs a release"
        )
    return Engines(settings.declared(name), waivers=waivers_set(settings))


class Project:
    def __init__(self, config: pytest.Config) -> None:
        settings = load_settings(config.rootpath)
        self._engines = engines_named(config, settings)
        self.engine, self.waivers = self._engines.engine, self._engines.waivers
        self.kind = kind_of(self.engine)
        self.named = features_set(settings, self.kind)
        self.features = self.kind.wanted(self.named)
        self.seed = settings.seed or 0
        self.folder = Path(settings.out or DEFAULT_FOLDER)
        baseline = config.getoption("kvspec_baseline") or settings.baseline
        self.baseline = load_baseline(Path(baseline), AnyFile) if baseline else Baseline()
        corpus = config.getoption("kvspec_corpus") or settings.corpus
        self.corpus = load_corpus(Path(corpus), AnyFile) if corpus else Corpus()
        self._resources = ExitStack()
        self._opened: Triage | KvspecError | None = None
        config.add_cleanup(self._resources.close)

    def opened(self) -> Triage:
        if self._opened is None:
            try:
                triage = self._resources.enter_context(self._engines.opened(self.kind, self.features))
                self._opened = replace(triage, baseline=replay_baseline(triage.subject, self.baseline.entries).live)
            except KvspecError as error:
                self._opened = error
        if isinstance(self._opened, KvspecError):
            raise self._opened
        return self._opened

    def text_of(self, finding: AnyFinding) -> str:
        about = self.opened().about
        try:
            return finding_text(save(finding, about, self.folder))
        except KvspecError as error:
            return f"{finding_text(Saved(finding, UNSAVED, about))}\nkvspec: {error}"
