"""Takes one launch from its text to a verdict."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from kvspec.engines.client import Worker
from kvspec.engines.inquiries import Derive, Derived, Gpu, NotDerived, Room
from kvspec.engines.install.store import Progress
from kvspec.lint.assessment import Assessment, Fault
from kvspec.lint.capacity import capacity_of, sufficient_pools
from kvspec.lint.history import explain
from kvspec.lint.intake import Given, Intake
from kvspec.lint.launches.launch import Launch
from kvspec.lint.mending import Mender
from kvspec.lint.stalls import read_stats
from kvspec.lint.summary import Summary
from kvspec.lint.trial import Trial
from kvspec.spec.config import MAX_BLOCKS, Config
from kvspec.spec.errors import Refused, Unsupported
from kvspec.subjects.backends import Target

DEFAULT_SECONDS = 2.0
LARGER_GPUS = (80, 192)
"""In GiB. vLLM has other defaults from 70 on, and from 160."""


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
        assessment.missing += launch.unread
        if launch.log.error:
            assessment.missing.append(f"the log has an error that kvspec has not reproduced: {launch.log.error}")
        with TemporaryDirectory(prefix="kvspec-") as scratch:
            try:
                self._judge(intake.question(self.worker, Path(scratch)), intake.is_eager, assessment)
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
        summary.remarks = list(map(clean, summary.remarks))
        is_stall, assessment.log = read_stats(launch.log, any(each.effect == "hang" for each in assessment.faults))
        if is_stall and not assessment.faults:
            assessment.missing.append("the log shows a stall that kvspec has not reproduced")
        assessment.conclude()

    def _judge(self, question: Derive, is_eager: bool, assessment: Assessment) -> None:
        self.progress("deriving the config", None)
        derived, mender = self.worker.ask(question), Mender(self.target, self.worker, question, self.seed)
        if isinstance(derived, NotDerived):
            self._judge_refusal(derived, mender, assessment)
            return
        is_pool_known = question.room != Room() or bool(derived.config.pool_override)
        trial = self._try(derived, is_pool_known, assessment)
        assessment.capacity = capacity_of(trial, is_pool_known)
        if not is_pool_known:
            assessment.assumed.append("a pool of at least the size above (--num-blocks)")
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
        if derived.is_media_size_assumed:
            brought = f"; those of the assumed size bring about {', '.join(sorted(trial.doubtful))}"
            assessment.missing.append(
                "the model's config does not state the size of its largest image, video or clip (--media-tokens)"
                + brought * bool(trial.doubtful)
            )
        if not is_eager and is_pool_known:
            assessment.missing += _graph_doubts(derived.config)
        elif not is_eager and _has_states(derived.config):
            assessment.assumed.append(f"a pool of at least {derived.config.max_running} blocks, for CUDA graphs")
        if not self.given.gpu and not {"max_num_batched_tokens", "max_num_seqs"} <= question.settings.keys():
            assessment.assumed.append("the figures are for a GPU with less than 70 GiB, or an A100 (--gpu-memory)")
        if not assessment.faults and not assessment.missing:
            assessment.missing += self._on_other_machines(question, trial, is_eager)
        if not assessment.summary.verdicts["holds"] and not trial.findings:
            assessment.missing.append("no scenario ran to its end")

    def _on_other_machines(self, question: Derive, trial: Trial, is_eager: bool) -> Iterator[str]:
        """A pass must hold whatever the GPU, if that is not given, and also when the pool runs short."""
        configs = [trial.derived.config]
        needs_graphs = not is_eager and (question.room != Room() or configs[0].pool_override)
        for gibibytes in () if self.given.gpu else LARGER_GPUS:
            derived = self.worker.ask(replace(question, gpu=Gpu(gibibytes)))
            where = f"with the defaults of a GPU of {gibibytes} GiB (--gpu-memory)"
            if isinstance(derived, NotDerived):
                yield f"{where} it does not start: {derived.reason}"
            elif derived.config not in configs:
                configs.append(derived.config)
                yield from (f"{where} {doubt}" for doubt in _graph_doubts(derived.config) if needs_graphs)
                yield from (f"{where} {key} is broken" for key in self._keys_broken(derived))
        if trial.is_pool_cut or question.room == Room():
            layout = trial.layout
            length = min(layout.max_model_len, max(4 * layout.token_budget, 8 * layout.block_size))
            pool = max(sufficient_pools(replace(layout, max_model_len=length)), default=MAX_BLOCKS)
            small = replace(configs[0], max_model_len=length, pool_blocks=pool + pool // 2, pool_override=0)
            where = f"in a pool that runs short ({small.pool} blocks, with requests of up to {length} tokens)"
            yield from (f"{where} {key} is broken" for key in self._keys_broken(replace(trial.derived, config=small)))

    def _keys_broken(self, derived: Derived) -> list[str]:
        trial = Trial(self.target, derived, Summary(""))
        trial.question()
        trial.play_company()
        trial.search(self.seed, self.seconds / 4)
        return list(trial.findings)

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
        trial.play_company()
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


def _has_states(config: Config) -> bool:
    return any(group.kind == "mamba" for group in config.groups)


def _graph_doubts(config: Config) -> Iterator[str]:
    """Most releases refuse this when they capture the graphs, which takes a GPU."""
    if _has_states(config) and config.pool < config.max_running:
        yield (
            f"CUDA graphs, which kvspec does not capture, need a Mamba block for each of --max-num-seqs "
            f"{config.max_running}, and the pool has {config.pool}"
        )


def _without_folder(text: str, scratch: str) -> str:
    """The release names the copy of the model that it was given."""
    return re.sub(rf"{re.escape(scratch)}/\w+/m-", "", text)
