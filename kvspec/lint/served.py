"""For `check --model`: the config that a release serves a model with, when it is given no flags."""

from dataclasses import replace

from kvspec.engines.client import Worker
from kvspec.engines.inquiries import Derive, Derived, Gpu, NotDerived
from kvspec.lint.model_files import ModelCopy
from kvspec.spec.errors import KvspecError, Unsupported
from kvspec.spec.scenario import Scenario
from kvspec.spec.trace import NotStarted
from kvspec.subjects.backends import Target
from kvspec.subjects.verdict import Subject

H100 = Gpu(80, "H100")
LENGTH = 2**17
"""Above any window. The model's own length may be past kvspec's limit, and a search draws its own."""


def served(subject: Subject, model: ModelCopy) -> Derived:
    """Raises Unsupported where kvspec cannot build the model, or has nothing to stand in for it."""
    assert isinstance(subject, Target) and isinstance(subject.backend, Worker)
    settings = {"model": model.folder, "max_model_len": LENGTH}
    derived: Derived | NotDerived = subject.backend.ask(Derive(settings, True, H100, allows_long_model=True))
    # The model's code is no part of the search.
    subject.restart()
    if isinstance(derived, NotDerived):
        reason = derived.reason.replace(model.folder, model.name)
        if not derived.is_refusal:
            raise Unsupported(f"the model {model.name} cannot be built here: {reason}")
        if model.names_code:
            raise KvspecError(
                f"the model {model.name} needs remote code, which kvspec never runs. Without it: {reason}"
            )
        raise KvspecError(f"{subject.description} does not take the model {model.name}: {reason}")
    started = subject.backend.run(Scenario(derived.config, ()))
    if isinstance(started, NotStarted):
        raise Unsupported(f"kvspec's stand-in for the model {model.name} does not start: {started.reason}")
    return replace(derived, unchecked=derived.doubts(started.layout))
