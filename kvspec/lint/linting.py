"""Takes one launch from its text to a verdict."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from kvspec.engines.client import Worker
from kvspec.engines.inquiries import Derive, Derived, NotDerived, Room
from kvspec.engines.install.store import Progress
from kvspec.lint.assessment import Assessment, Fault
from kvspec.lint.capacity import capacity_of
from kvspec.lint.history import explain
from kvspec.lint.intake import Given, Intake
from kvspec.lint.launches.launch import Launch
from kvspec.lint.mending import Mender
from kvspec.lint.stalls import read_stats
from kvspec.lint.trial import Trial
from kvspec.spec.errors import Refused, Unsupported
from kvspec.subjects.backends import Target

DEFAULT_SECONDS = 2.0


@dataclass
class Linter:
    target: Target
    given: Given
    progress: Progress
    seconds: float = DEFAULT_SECONDS
    seed: int = 1

    @property
    def worker(self) -> Worker:
        assert isinstance(self.target.backend, Worker)
        return self.target.backend

    def assess(self, launch: Launch, assessment: Assessment) -> None:
        summary, intake = assessment.summary, Intake(launch, self.given, assessment)
        summary.description, summary.seed = self.target.description, self.seed
        summary.remarks += launch.notes
        with TemporaryDirectory(prefix="kvspec-") as scratch:
            try:
                self._judge(intake.question(self.worker, Path(scratch)), assessment)
            except Refused as refusal:
                assessment.faults.append(Fault(None, str(refusal)))
            except Unsupported as lack:
                assessment.missing.append(str(lack))

        if intake.foreign and assessment.faults == [intake.foreign] and summary.verdicts["holds"]:
            intake.foreign.fixes = [replace(fix, is_confirmed=True) for fix in intake.foreign.fixes]

        def clean(text: str) -> str:
            return intake.clean(_without_folder(text, scratch))

        for fault in assessment.faults:
            fault.message = clean(fault.message)
        assessment.missing = list(map(clean, assessment.missing))
        is_stall, assessment.log = read_stats(launch.log, any(each.effect == "hang" for each in assessment.faults))
        if is_stall and not assessment.faults:
            assessment.missing.append("the log shows a stall that kvspec has not reproduced")
        assessment.conclude()

    def _judge(self, question: Derive, assessment: Assessment) -> None:
        self.progress("deriving the config", None)
        derived, mender = self.worker.ask(question), Mender(self.target, self.worker, question, self.seed)
        if isinstance(derived, NotDerived):
            self._judge_refusal(derived, mender, assessment)
            return
        is_pool_known = question.room != Room() or bool(derived.config.pool_override)
        trial = self._try(derived, is_pool_known, assessment)
        assessment.capacity = capacity_of(trial, is_pool_known)
        if not is_pool_known:
            assessment.assumed.append("a pool that never runs short, so preemption was not searched (--num-blocks)")
            if trial.longest_request and not trial.findings and not assessment.capacity.is_confirmed:
                trial.play(trial.longest_request)
        self.progress("confirming", None)
        for finding in list(trial.confirmed()):
            if finding is None:
                assessment.missing.append("a finding did not replay")
                continue
            why, releases = explain(finding, trial.layout, self.worker.ready.version)
            fixes = mender.fixes(finding, trial, assessment.capacity)
            assessment.faults.append(Fault(finding, finding.violation.message, why, releases, fixes))
        if trial.doubtful:
            keys = ", ".join(sorted(trial.doubtful))
            assessment.missing.append(
                f"media of the assumed size bring about {keys}; give the real one (--media-tokens)"
            )
        if not assessment.summary.verdicts["holds"] and not trial.findings:
            assessment.missing.append("no scenario ran to its end")

    def _try(self, derived: Derived, is_pool_known: bool, assessment: Assessment) -> Trial:
        trial = Trial(self.target, derived, assessment.summary)
        assessment.config, assessment.layout = derived.config, trial.layout
        assessment.assumed += derived.assumed
        self.progress("proving and searching", None)
        trial.question()
        if trial.longest_request is None:
            assessment.summary.remarks.append("a full-length request takes too many steps to play")
        elif is_pool_known and not trial.has_stopped:
            trial.play(trial.longest_request)
        trial.search(self.seed, self.seconds)
        return trial

    def _judge_refusal(self, refusal: NotDerived, mender: Mender, assessment: Assessment) -> None:
        if not refusal.is_refusal:
            raise Unsupported(refusal.reason)
        fixes, roomy = mender.of_refusal(refusal)
        if not fixes and not roomy and not mender.starts_bare():
            raise Unsupported(f"the release does not start on this model here, even with no flags: {refusal.reason}")
        if roomy:
            limits = {knob: getattr(roomy.layout, knob) for knob in ("token_budget", "long_prefill_threshold")}
            assessment.config, assessment.layout = replace(roomy.config, **limits), roomy.layout
        assessment.faults.append(Fault(None, refusal.reason, fixes=fixes))


def _without_folder(text: str, scratch: str) -> str:
    """The release names the copy of the model that it was given."""
    return re.sub(rf"{re.escape(scratch)}/\w+/m-", "", text)
