"""Tries changes to a launch on the release, and keeps those that mend it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

from kvspec.engines.client import Worker
from kvspec.engines.inquiries import Derive, Derived, NotDerived, Room
from kvspec.lint.changes import Change, changed, nearest_values, removals, switches_off, with_pool
from kvspec.lint.known import untried
from kvspec.lint.results import Capacity, Fix
from kvspec.lint.trial import Trial
from kvspec.lint.workloads import longest_request
from kvspec.profiles import PROFILES
from kvspec.spec.config import MAX_BLOCKS, MAX_LENGTH
from kvspec.spec.errors import Unsupported
from kvspec.spec.finding import Finding
from kvspec.spec.layout import Layout
from kvspec.subjects.backends import Target

SEARCH_SECONDS = 0.25
"""For each change, after the requests that failed, the solver's and the workloads."""


@dataclass
class Mender:
    target: Target
    worker: Worker
    question: Derive
    seed: int

    def fixes(self, finding: Finding, trial: Trial, capacity: Capacity) -> tuple[Fix, ...]:
        derived = trial.derived
        values = list(self._nearest(trial.profiles, trial.layout, derived.block_bytes))
        if capacity.pool and capacity.is_confirmed and capacity.pool < capacity.needed:
            values.append(replace(with_pool(self.question, capacity.needed, derived.block_bytes), knob=""))
        return self._confirmed([*values, *switches_off(self.question, derived.config)], finding)

    def of_refusal(self, refusal: NotDerived) -> tuple[tuple[Fix, ...], Trial | None]:
        """Also a trial of the launch with roomy limits, if that starts, for its block size and groups."""
        settings, room = self.question.settings, self.question.room
        limits = {"max_num_batched_tokens": MAX_LENGTH, "long_prefill_token_threshold": None}
        roomy = replace(changed(self.question, limits | {"num_gpu_blocks_override": None}).question, room=Room())
        derived, changes, trial = self.worker.ask(roomy), [], None
        if isinstance(derived, Derived):
            trial = Trial(self.target, derived)
            pool = settings.get("num_gpu_blocks_override") or room.blocks or room.bytes // derived.block_bytes
            trial.layout = replace(
                trial.layout,
                token_budget=refusal.token_budget or MAX_LENGTH,
                long_prefill_threshold=settings.get("long_prefill_token_threshold") or 0,
                pool_blocks=pool or MAX_BLOCKS,
            )
            values = self._nearest(trial.profiles, trial.layout, derived.block_bytes)
            changes = [*values, *switches_off(self.question, derived.config)]
        return self._confirmed(changes, None) or self._confirmed(removals(self.question), None), trial

    def starts_bare(self) -> bool:
        """If the model alone does not start, the error may be this machine's."""
        bare = replace(self.question, settings={"model": self.question.settings["model"]}, room=Room())
        return isinstance(self.worker.ask(bare), Derived)

    def _nearest(self, profiles: list[str], layout: Layout, block_bytes: int) -> Iterator[Change]:
        for name in profiles:
            yield from nearest_values(self.question, layout, block_bytes, PROFILES[name])

    def _confirmed(self, changes: Iterable[Change], finding: Finding | None) -> tuple[Fix, ...]:
        fixes: dict[str, Fix] = {}
        for change in {change.text: change for change in changes}.values():
            if (change.knob or change.text) not in fixes and (fix := self._attempt(change, finding)):
                fixes[change.knob or change.text] = fix
        return tuple(sorted(fixes.values(), key=lambda fix: bool(fix.remaining)))

    def _attempt(self, change: Change, finding: Finding | None) -> Fix | None:
        if not isinstance(derived := self.worker.ask(change.question), Derived):
            return None
        # That the same requests now pass says little of a fault that takes the right moment.
        if finding and any(each.id == finding.fault for each in untried(derived.config, self.worker.ready.version)):
            return None
        try:
            trial = Trial(self.target, derived)
        except Unsupported:
            return None

        def fails() -> bool:
            return trial.has_stopped or any(finding and each.key == finding.key for each in trial.findings)

        trial.play([finding.scenario.events] if finding else [])
        if not fails():
            trial.question()
        if not fails():
            longest = [longest_request(trial.layout)] * (change.knob in ("pool_blocks", "max_model_len"))
            trial.play(chain(longest, trial.workloads()))
        if not fails():
            trial.search(self.seed, SEARCH_SECONDS)
        if fails() or not trial.loop.stats.steps:
            return None
        return Fix(change.text, bool(change.knob), next((each.key for each in trial.findings), ""))
