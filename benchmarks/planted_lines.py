"""Is the line of a planted fault among the three that a report shows? Usage: planted_lines.py [NUMBER...]

Each edit changes one line of vLLM 0.36.0. The ordinary search runs until it has a new fault that the release does not
have. That finding's lines are ranked by the runs alone, as `check` does for a checkout, and with `--against`.
"""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from kvspec.files.baselines import Entry
from kvspec.profiles.catalogue import faults
from kvspec.search.plan import Plan
from kvspec.search.searching import search
from kvspec.spec.features import FEATURES
from kvspec.subjects.backends import Target, open_engine
from kvspec.triage.triage import Triage

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from checkouts import planted

RELEASE, SCENARIOS = "0.36.0", 800
SCHEDULER, STOPS = "v1/core/sched/scheduler.py", "v1/core/sched/utils.py"
MANAGER, GROUPS = "v1/core/kv_cache_manager.py", "v1/core/single_type_kv_cache_manager.py"
POOL, ENCODER = "v1/core/block_pool.py", "v1/core/encoder_cache_manager.py"
KNOWN = tuple(Entry("", frozenset(), frozenset(), None, fault=fault.name) for fault in faults())
"""A baseline, so that no time goes into shrinking the release's own faults."""
EDITS = [
    (SCHEDULER, "0 < long_prefill_token_threshold < num_new_tokens", "0 < long_prefill_token_threshold < 0"),
    (SCHEDULER, "- self.num_sampled_tokens_per_step,", "- self.num_sampled_tokens_per_step - 1,"),
    (SCHEDULER, "num_lookahead_tokens=self.num_lookahead_tokens,", "num_lookahead_tokens=0,"),
    (SCHEDULER, "preempted_req = max(", "preempted_req = min("),
    (SCHEDULER, "if victim_index < req_index:", "if victim_index > req_index:"),
    (SCHEDULER, "num_running >= self.max_num_active_reqs", "num_running > self.max_num_active_reqs"),
    (SCHEDULER, "len(scheduled_loras) == max_loras", "len(scheduled_loras) > max_loras"),
    (SCHEDULER, "request.num_computed_tokens -= num_rejected", "request.num_computed_tokens -= num_rejected // 2"),
    (SCHEDULER, "if num_scheduled_spec_tokens > 0:", "if num_scheduled_spec_tokens > 1:"),
    (STOPS, "request.num_output_tokens >= request.max_tokens", "request.num_output_tokens > request.max_tokens"),
    (STOPS, "request.num_tokens >= max_model_len", "request.num_tokens > max_model_len"),
    (MANAGER, "watermark_blocks = self.watermark_blocks", "watermark_blocks = 0"),
    (MANAGER, "total_computed_tokens - request.num_in_flight_tokens", "total_computed_tokens"),
    (MANAGER, "if deficit > 0 and (", "if deficit > 1 and ("),
    (GROUPS, "num_computed_tokens - self.num_retained_tokens", "num_computed_tokens - self.num_retained_tokens + 1"),
    (GROUPS, "num_computed_tokens // self.attention_chunk", "(num_computed_tokens + 1) // self.attention_chunk"),
    (GROUPS, "return num_computed_tokens - 1", "return num_computed_tokens"),
    (POOL, "block.ref_cnt += 1", "block.ref_cnt = 1"),
    (POOL, "if block.block_hash is not None:\n", "if block.block_hash is None:\n"),
    (ENCODER, "self.num_freeable_slots += num_encoder_embeds", "self.num_freeable_slots += 0"),
]


def places(number: int, base: Target) -> tuple[bool, ...]:
    """Whether it is found as new, and whether each way of ranking shows its line."""
    with TemporaryDirectory() as folder:
        name, line = planted(RELEASE, Path(folder), *EDITS[number - 1])
        with open_engine(name, frozenset(FEATURES)) as head:

            def news(loop):
                return [each for each in loop.found if not each.fault and not base.examine(each.scenario).finding]

            plan = Plan(1, scenarios=SCENARIOS)
            found = news(search(Triage(head, baseline=KNOWN), plan, until=lambda loop: bool(news(loop))))
            if not found:
                print(f"{number}: {line} is not found", flush=True)
                return False, False, False, False
            alone = [each for each in found[0].lines if not each.is_local]
            against = Triage(head, base).located(replace(found[0], lines=())).suspects
    shown = [line in map(str, lines) for lines in (alone, found[0].suspects, against)]
    print(f"{number}: {line} breaks {found[0].key}: {shown}, {', '.join(map(str, alone))}", flush=True)
    return True, *shown


if __name__ == "__main__":
    numbers = [*map(int, sys.argv[1:])] or range(1, len(EDITS) + 1)
    with open_engine(f"vllm@{RELEASE}", frozenset()) as release:
        counts = map(sum, zip(*(places(number, release) for number in numbers), strict=True))
    print("of {}: {} found as new; shown {} alone, {} for a checkout, {} with a base".format(len(numbers), *counts))
