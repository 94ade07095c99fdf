"""Subclasses of vLLM's scheduler with a policy of their own, loaded in the worker through `scheduler=`."""

from planted import LeaksOnAbort
from vllm.v1.core.sched.scheduler import Scheduler


class PrefillFirst(Scheduler):
    """Holds the decodes back for as long as new prompts can start."""

    prompts_are_stuck = False

    def schedule(self, *args):
        decodes = [request for request in self.running if not request.is_prefill_chunk]
        if self.prompts_are_stuck or not self.waiting:
            self.prompts_are_stuck = False
            return super().schedule(*args)
        self.running = [request for request in self.running if request not in decodes]
        self.max_num_active_reqs -= len(decodes)
        step = super().schedule(*args)
        self.max_num_active_reqs += len(decodes)
        self.running = decodes + self.running
        self.prompts_are_stuck = not step.scheduled_new_reqs
        return step


class PrefillFirstWithLeak(PrefillFirst, LeaksOnAbort):
    pass
