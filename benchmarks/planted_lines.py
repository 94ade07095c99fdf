"""Is the line of a planted fault among the three that a report shows? Usage: planted_lines.py [NUMBER...]

Each edit changes one line of vLLM 0.36.0. The ordinary search runs until it has a new fault that the release does not
have. That finding's lines are then ranked twice: by the runs alone, and with the release as the base.
"""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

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


def places(number: int, base: Target) -> tuple[bool, bool, bool]:
    """Whether it is found as new, and whether its line is shown without the base and with it."""
    with TemporaryDirectory() as folder:
        name, line = planted(RELEASE, Path(folder), *EDITS[number - 1])
        with open_engine(name, frozenset(FEATURES)) as head:

            def news(loop):
                return [each for each in loop.found if not each.fault and not base.examine(each.scenario).finding]

            found = news(search(head, Plan(1, scenarios=SCENARIOS), until=lambda loop: bool(news(loop))))
            if not found:
                print(f"{number}: {line} is not found", flush=True)
                return False, False, False
            alone = [*map(str, found[0].lines)]
            against = [*map(str, Triage(head, base).located(replace(found[0], lines=())).lines)]
    print(f"{number}: {line} {found[0].key}: alone {line in alone}, against {line in against}; {alone}", flush=True)
    return True, line in alone, line in against


if __name__ == "__main__":
    numbers = [*map(int, sys.argv[1:])] or range(1, len(EDITS) + 1)
    with open_engine(f"vllm@{RELEASE}", frozenset()) as release:
        new, alone, against = map(sum, zip(*(places(number, release) for number in numbers), strict=True))
    print(f"of {len(numbers)}: {new} found as new; the line is shown for {alone} alone, and for {against} with a base")
