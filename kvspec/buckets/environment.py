"""Reads the variables with which an operator sets vllm-gaudi's buckets."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from kvspec.buckets.spec.config import VARIABLES, Strategy, require_variable
from kvspec.buckets.spec.listing import parse_listing
from kvspec.files.validation import read_file
from kvspec.spec.errors import KvspecError

STRATEGY, FILE, CONTIGUOUS = "VLLM_BUCKETING_STRATEGY", "VLLM_BUCKETING_FROM_FILE", "VLLM_CONTIGUOUS_PA"
OLD_STRATEGY, ENABLED = "VLLM_EXPONENTIAL_BUCKETING", "VLLM_ENABLE_BUCKETING"
STRATEGY_NAMES: dict[str, Strategy] = {"exp": "exponential", "lin": "linear", "pad": "padding-aware"}

_UNMODELLED = {
    "VLLM_MERGED_PREFILL": "merged prefill",
    "VLLM_UNIFIED_ATTN": "unified attention",
    "PT_HPU_SDPA_QKV_SLICE_MODE_FWD": "window slicing",
}
_KNOWN = (*VARIABLES, STRATEGY, FILE, CONTIGUOUS, OLD_STRATEGY, ENABLED)
_TRUE, _FALSE = ("true", "t", "1", "yes", "y", "on"), ("false", "f", "0", "no", "n", "off")


@dataclass(frozen=True)
class BucketEnvironment:
    strategy: Strategy | None
    contiguous: bool | None
    variables: dict[str, int]
    bucket_file: str
    remarks: list[str]


def read_environment(environment: Mapping[str, str]) -> BucketEnvironment:
    if _switch(environment, ENABLED) is False:
        raise KvspecError(f"{ENABLED} turns buckets off, so every new shape is compiled while serving")
    for name, what in _UNMODELLED.items():
        if _switch(environment, name):
            raise KvspecError(f"{name} turns on {what}, whose shapes kvspec does not model")
    return BucketEnvironment(
        strategy=_strategy(environment),
        contiguous=_switch(environment, CONTIGUOUS),
        variables={name: _number(name, environment[name]) for name in VARIABLES if name in environment},
        bucket_file=read_file(environment[FILE], _listing) if environment.get(FILE) else "",
        remarks=[
            _unknown(name) for name in sorted(environment) if re.match("VLLM_.*BUCKET", name) and name not in _KNOWN
        ],
    )


def _strategy(environment: Mapping[str, str]) -> Strategy | None:
    name = environment.get(STRATEGY)
    if name is not None and name not in STRATEGY_NAMES:
        raise KvspecError(f"{STRATEGY} must be one of {', '.join(STRATEGY_NAMES)}, not {name!r}")
    if (exponential := _switch(environment, OLD_STRATEGY)) is not None:
        return "exponential" if exponential else "linear"
    return STRATEGY_NAMES.get(name or "")


def _switch(environment: Mapping[str, str], name: str) -> bool | None:
    """The plugin takes any other word for false, which is seldom what was meant."""
    if name in environment and environment[name].lower() not in (*_TRUE, *_FALSE):
        raise KvspecError(f"{name} must be true or false, not {environment[name]!r}")
    return environment[name].lower() in _TRUE if name in environment else None


def _number(name: str, text: str) -> int:
    try:
        value = int(text)
    except ValueError:
        raise KvspecError(f"{name} must be a whole number, not {text[:40]!r}") from None
    try:
        require_variable(name, value)
    except ValueError as error:
        raise KvspecError(error) from None
    return value


def _listing(content: bytes) -> str:
    text = content.decode()
    if text.startswith("\ufeff"):
        raise ValueError("the file starts with a byte-order mark, which vllm-gaudi cannot read")
    for phase, buckets in parse_listing(text).items():
        if not buckets:
            raise ValueError(f"the bucket file lists no {phase} bucket")
    return text


def _unknown(name: str) -> str:
    hint = "".join(f"; did you mean {each}?" for each in get_close_matches(name, _KNOWN, n=1))
    return f"{name} is no variable that kvspec knows, and was left out{hint}"
