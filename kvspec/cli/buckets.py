"""`kvspec buckets`."""

import gc
import os
import re
from dataclasses import dataclass, replace
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from time import monotonic

from kvspec.buckets.environment import CONTIGUOUS, FILE, BucketEnvironment, read_environment
from kvspec.buckets.finding import RUNNER_MODEL
from kvspec.buckets.reference.profiles import NEWEST
from kvspec.buckets.report import AuditReport, audit_text
from kvspec.buckets.search.audit import Audit, bucket_count, is_sound, judge_config, mean_padding
from kvspec.buckets.search.targets import BucketTarget, open_buckets
from kvspec.buckets.search.tuning import Suggestion, suggest
from kvspec.buckets.spec.config import PROMPTS_VARIABLE, BucketConfig
from kvspec.cli import session
from kvspec.cli.outputs import Outputs
from kvspec.engines.names import parse_engine
from kvspec.files.settings import load_settings
from kvspec.registry.kinds import waivers_set
from kvspec.spec.arithmetic import blocks_for
from kvspec.spec.config import MAX_BLOCKS
from kvspec.spec.errors import KvspecError

PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_FLAGS = {
    "max_model_len": "--max-model-len",
    "max_running": "--max-num-seqs",
    "token_budget": "--max-num-batched-tokens",
    "block_size": "--block-size",
    "pool_blocks": "--num-blocks",
    "mamba_chunk": "--mamba-chunk-size",
}


@dataclass(frozen=True)
class Flags:
    max_model_len: int
    max_running: int
    token_budget: int
    block_size: int
    pool_blocks: int | None
    prefix_cache: bool | None
    mamba_chunk: int


def buckets(engine: str | None, flags: Flags, cap: int | None, plot: Path | None, outputs: Outputs) -> int:
    # A large grid is millions of tuples with no cycle among them, and scanning those takes half of the time.
    gc.disable()
    settings, environment = load_settings(Path.cwd()), read_environment(os.environ)
    outputs = outputs.with_folder(settings)
    if plot and plot.suffix.lower() not in PLOT_SUFFIXES:
        raise KvspecError(f"--plot needs a file that ends in {', '.join(PLOT_SUFFIXES)}")
    if plot:  # A missing extra is noticed before the work is done.
        from kvspec.buckets.plot import plotted
    name = settings.declared(_default_engine(settings.engine) if engine is None else engine)
    outputs.check(
        [Path(os.environ[FILE]) if os.environ.get(FILE) else None, *session.files_read(settings, name)], [plot]
    )
    config = _config(flags, environment)
    with open_buckets(name, waivers_set(settings)) as target:
        config = replace(config, strategy=environment.strategy or target.default_strategy)
        began, (report, audit) = monotonic(), judge_config(target, config)
        suggestions = _suggestions(target, config, audit, cap) if cap and audit else []
    remarks = (*environment.remarks, *_remarks(name, flags, config), RUNNER_MODEL)
    report = replace(report, remarks=remarks, stats=replace(report.stats, seconds=monotonic() - began))
    if audit is None:
        return outputs.deliver(report)
    files: dict[Path, bytes] = {}
    suggested_file = None
    if suggestions and (listing := suggestions[0].config.bucket_file.encode()):
        suggested_file = Path(outputs.folder or "").absolute() / f"buckets-{sha256(listing).hexdigest()[:8]}.txt"
        files[suggested_file] = listing
    if plot:
        files[plot] = plotted(audit, plot.suffix)
    whole = AuditReport(
        **vars(report), config=config, audit=audit, cap=cap, suggestions=suggestions, suggested_file=suggested_file
    )
    print(audit_text(whole))
    return outputs.deliver(whole, files)


def _default_engine(of_project: str | None) -> str:
    if of_project and parse_engine(of_project).has_buckets:
        return of_project
    return "vllm-gaudi" if find_spec("vllm_gaudi") else f"reference@{NEWEST}"


def _config(flags: Flags, environment: BucketEnvironment) -> BucketConfig:
    """As in the plugin, prefix caching is on unless attention is contiguous, and the other way round."""
    if flags.prefix_cache and environment.contiguous:
        raise KvspecError(f"{CONTIGUOUS}=true rules out --enable-prefix-caching")
    prefix_cache = not environment.contiguous if flags.prefix_cache is None else flags.prefix_cache
    ample = min(MAX_BLOCKS, 1 + flags.max_running * blocks_for(flags.max_model_len, flags.block_size))
    try:
        return BucketConfig(
            **vars(replace(flags, prefix_cache=prefix_cache, pool_blocks=flags.pool_blocks or ample)),
            contiguous=bool(environment.contiguous),
            variables=environment.variables,
            bucket_file=environment.bucket_file,
        )
    except ValueError as error:
        raise KvspecError(re.sub(r"^\w+", lambda knob: _FLAGS.get(knob[0], knob[0]), str(error))) from None


def _remarks(engine: str, flags: Flags, config: BucketConfig) -> list[str]:
    ignores_ranges = config.bucket_file or config.strategy == "exponential"
    has_ranges = config.variables.keys() - {PROMPTS_VARIABLE}
    is_a_model = engine.startswith("reference")
    remarks = {
        "this is kvspec's model, not the plugin's code; name vllm-gaudi,path=CHECKOUT for that": is_a_model,
        "the pool is assumed to hold all requests at full length; give its size as --num-blocks": not flags.pool_blocks,
        "the plugin ignores most range variables with this strategy": ignores_ranges and has_ranges,
    }
    return [remark for remark, applies in remarks.items() if applies]


def _suggestions(target: BucketTarget, config: BucketConfig, audit: Audit, cap: int) -> list[Suggestion]:
    """The best, and if that needs a file, the best that does not. Settings that are as good stay as they are."""
    as_it_is = [Suggestion(config, audit)] if is_sound(audit) and bucket_count(audit) <= cap else []
    ranked = sorted([*as_it_is, *suggest(target, config, cap)], key=lambda each: mean_padding(each.audit))
    if not ranked or ranked[0].config == config or not ranked[0].config.bucket_file:
        return ranked[:1]
    return [ranked[0], *(each for each in ranked[1:2] if each.config != config)]
