"""`kvspec buckets`."""

import gc
import os
import re
from dataclasses import dataclass, replace
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from time import monotonic

from kvspec.buckets.environment import CONTIGUOUS, BucketEnvironment, read_environment
from kvspec.buckets.reference.profiles import NEWEST
from kvspec.buckets.report import Report, audit_fields, audit_text
from kvspec.buckets.search.audit import Audit, bucket_count, is_sound, judge_config, mean_padding
from kvspec.buckets.search.targets import BucketTarget, open_buckets
from kvspec.buckets.search.tuning import Suggestion, suggest
from kvspec.buckets.spec.config import PROMPTS_VARIABLE, BucketConfig
from kvspec.cli import session
from kvspec.cli.outputs import Outputs
from kvspec.files.settings import load_settings
from kvspec.report.text import RUNNER_MODEL
from kvspec.search.summary import Summary
from kvspec.spec.arithmetic import blocks_for
from kvspec.spec.config import MAX_BLOCKS
from kvspec.spec.errors import KvspecError
from kvspec.subjects.subjects import have_buckets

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
    outputs = session.with_folder(outputs, settings)
    if plot and plot.suffix.lower() not in PLOT_SUFFIXES:
        raise KvspecError(f"--plot needs a file that ends in {', '.join(PLOT_SUFFIXES)}")
    replace(outputs, more={plot: ""} if plot else {}).require_writable()
    config = _config(flags, environment)
    summary = Summary(
        settings.declared(_default_engine(settings.engine) if engine is None else engine), about_buckets=True
    )
    with open_buckets(summary.engine) as target:
        config = replace(config, strategy=environment.strategy or target.default_strategy)
        summary.description = target.description
        summary.remarks = [*environment.remarks, *_remarks(summary.engine, flags, config), RUNNER_MODEL]
        began, result = monotonic(), judge_config(target, config, summary)
        report = result and Report(config, result, cap, _suggestions(target, config, result, cap) if cap else [])
        summary.seconds = monotonic() - began
    if report:
        try:
            _write(report, plot, Path(outputs.folder or ""))
        except OSError as error:
            raise KvspecError(f"cannot write the results: {error}") from error
        summary.details = audit_fields(report)
        print(audit_text(report, summary.description))
    return session.finish(summary, outputs)


def _default_engine(of_project: str | None) -> str:
    if of_project and have_buckets(of_project):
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


def _write(report: Report, plot: Path | None, folder: Path) -> None:
    if report.suggestions and (listing := report.suggestions[0].config.bucket_file.encode()):
        folder.mkdir(parents=True, exist_ok=True)
        report.suggested_file = folder.absolute() / f"buckets-{sha256(listing).hexdigest()[:8]}.txt"
        report.suggested_file.write_bytes(listing)
    if plot:
        from kvspec.buckets.plot import save_plot

        plot.parent.mkdir(parents=True, exist_ok=True)
        save_plot(report.audit, plot)
