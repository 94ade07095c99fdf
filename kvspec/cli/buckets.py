"""`kvspec buckets`."""

import os
import re
from dataclasses import dataclass, replace
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

from kvspec.cli import session
from kvspec.cli.outputs import Outputs
from kvspec.files.bucket_environment import CONTIGUOUS, BucketEnvironment, read_environment
from kvspec.files.scenarios import scenario_text
from kvspec.files.settings import load_settings
from kvspec.reference.buckets.profiles import NEWEST
from kvspec.report.audit import Report, audit_json, audit_text
from kvspec.report.text import printable
from kvspec.search.buckets.audit import audit, bucket_count, is_sound, mean_padding
from kvspec.search.buckets.targets import BucketTarget, open_buckets
from kvspec.search.buckets.tuning import Suggestion, suggest
from kvspec.search.buckets.witness import witness
from kvspec.search.subjects import have_buckets
from kvspec.spec.arithmetic import blocks_for
from kvspec.spec.buckets.config import PROMPTS_VARIABLE, BucketConfig
from kvspec.spec.buckets.engine import Answers
from kvspec.spec.config import MAX_BLOCKS
from kvspec.spec.errors import KvspecError
from kvspec.spec.trace import NotStarted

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
    settings, environment = load_settings(Path.cwd()), read_environment(os.environ)
    outputs = session.with_folder(outputs, settings)
    if plot and plot.suffix.lower() not in PLOT_SUFFIXES:
        raise KvspecError(f"--plot needs a file that ends in {', '.join(PLOT_SUFFIXES)}")
    replace(outputs, more={plot: ""} if plot else {}).require_writable()
    config = _config(flags, environment)
    name = _default_engine(settings.engine) if engine is None else engine
    with open_buckets(settings.declared(name)) as target:
        config = replace(config, strategy=environment.strategy or target.default_strategy)
        outcome = target.outcome(config, [])
        if isinstance(outcome, NotStarted):
            raise KvspecError(printable(f"{name}: {outcome.verdict}: {outcome.reason}"))
        if not isinstance(outcome, Answers):
            print(printable(f"violated: {name} crashes at start-up with these settings: {outcome.detail}"))
            return session.EXIT_STATUS["violated"]
        remarks = [*environment.remarks, *_remarks(name, flags, config)]
        report = Report(target.description, config, audit(config, outcome.warmed.buckets), remarks, cap=cap)
        report.suggestion = _suggestion(target, report, cap) if cap else None
    try:
        _write(report, plot, outputs)
    except OSError as error:
        raise KvspecError(f"cannot write the results: {error}") from error
    print(audit_text(report))
    return session.EXIT_STATUS[report.verdict]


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
    remarks = {
        "this is kvspec's model, not the plugin's code; name vllm-gaudi,path=CHECKOUT for that": engine.startswith(
            "ref"
        ),
        "the pool is assumed to hold every request at full length; give its size with --num-blocks": not flags.pool_blocks,
        "most range variables have no effect on these buckets": ignores_ranges
        and config.variables.keys() - {PROMPTS_VARIABLE},
    }
    return [remark for remark, applies in remarks.items() if applies]


def _suggestion(target: BucketTarget, report: Report, cap: int) -> Suggestion | None:
    as_it_is = (
        Suggestion(report.config, report.audit)
        if is_sound(report.audit) and bucket_count(report.audit) <= cap
        else None
    )
    options = filter(None, [as_it_is, suggest(target, report.config, cap)])
    return min(options, key=lambda each: mean_padding(each.audit), default=None)


def _write(report: Report, plot: Path | None, outputs: Outputs) -> None:
    def saved(stem: str, suffix: str, text: str) -> Path:
        path = Path(outputs.folder or "", f"{stem}-{sha256(text.encode()).hexdigest()[:8]}{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    for phase, shape in ((phase, each.gaps[0].first) for phase, each in report.audit.items() if each.gaps):
        if isinstance(shown := witness(report.config, phase, shape), str):
            why = "is too large to play" if shown == "too large" else "did not produce it, which is a fault in kvspec"
            report.witnesses[phase] = f"the scenario for {shape} {why}"
        else:
            path = saved(f"uncovered-{phase}", ".witness", scenario_text(shown))
            report.witnesses[phase] = f"the reference scheduler produces {shape} on {path}"
    if report.suggestion and (listing := report.suggestion.config.bucket_file):
        report.suggested_file = saved("buckets", ".txt", listing).absolute()
    for path in filter(None, (plot, outputs.json)):
        path.parent.mkdir(parents=True, exist_ok=True)
    if outputs.json:
        outputs.json.write_text(audit_json(report), encoding="utf-8")
    if plot:
        from kvspec.report.bucket_plot import save_plot

        save_plot(report.audit, plot)
