"""What a server's log says of its launch, and of how it was doing."""

import ast
import re
from dataclasses import dataclass, field
from typing import Any

from kvspec.lint.launches.python import Evaluator
from kvspec.lint.launches.secrets import secrets_in
from kvspec.lint.launches.source import Source

_LEVEL = r"\b(?:DEBUG|INFO|WARNING|ERROR|CRITICAL)"
_LOG_LINE = re.compile(rf"^.{{0,200}}?(?:{_LEVEL} \d\d-\d\d \d\d:|{_LEVEL}:  |\(\w+ pid=\d+\)).*", re.MULTILINE)
_TRACEBACK = re.compile(r"Traceback \(most recent call last\):$", re.MULTILINE)

_ARGUMENTS = re.compile(r"args: (?:(?<=non-default args: )(\{.*)|(Namespace\(.*))")
_OBJECT = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|<[^<>]*>""")
"""An object that prints in angle brackets, outside any string."""
_RELEASE = re.compile(r"(?:vLLM (?:API )?server version |LLM engine \(v|█ +version )(\d[\w.+]*)")
_STATS = re.compile(
    r"prompt throughput: ([\d.]+) tokens/s, Avg generation throughput: ([\d.]+) tokens/s, Running: (\d+) reqs,"
    r".{0,200}?(?:Waiting|Pending): (\d+) reqs,.{0,200}?KV cache usage: ([\d.]+)%"
)
_WORKER_TROUBLE = re.compile(
    r"No available shared memory broadcast block found|RPC call to \w+ timed out|collective operation timeout"
    r"|Worker proc \S+ died unexpectedly|CUDA error|CUDA out of memory"
)
_FAILURE = re.compile(
    r"(?:ERROR|CRITICAL)(?: \d\d-\d\d \d\d:|:  ).*|Traceback \(most recent call last\):$|Fatal Python error.*"
    r"|Segmentation fault.*|OOMKilled|\nKilled$|\" 5\d\d [A-Z].*",
    re.MULTILINE,
)
_EXCEPTION = re.compile(r"(?:^|[\])] )((?:\w+\.)*\w*(?:Error|Exception)\b(?::.*|$))", re.MULTILINE)
_LONGEST_QUOTE = 200
_NUMBERS = {
    "max_model_len": r"Using max model len (\d+)",
    "max_num_batched_tokens": r"Chunked prefill is enabled with max_num_batched_tokens=(\d+)",
    "block_size": r"Setting (?:attention|kv cache) block size to (\d+)",
    "blocks": r"(?:num_gpu_blocks is|# (?:GPU|cuda) blocks): (\d+)",
    "pool_tokens": r"KV cache size: (\d[\d,]*) tokens",
    "pool_gibibytes": r"Available KV cache memory: (\d+(?:\.\d+)?) GiB",
}


@dataclass(frozen=True)
class Stats:
    tokens_per_second: float
    running: int
    waiting: int
    cache_percent: float


@dataclass(frozen=True)
class Log:
    keywords: dict[str, Any] | None = None
    is_server: bool = True
    release: str = ""
    numbers: dict[str, float] = field(default_factory=dict)
    """By the names in `_NUMBERS`."""
    stats: list[Stats] = field(default_factory=list)
    """Of every start, since a server is often restarted because it stalled."""
    worker_trouble: str = ""
    served_after_trouble: bool = False
    error: str = ""
    """The first, which is most often the cause of the others."""


def without_log(text: str) -> str:
    """What was pasted beside a log. A traceback quotes code, so nothing after one is taken for a launch."""
    return _TRACEBACK.split(_LOG_LINE.sub("", text), maxsplit=1)[0]


def read_log(text: str, source: Source) -> Log:
    """Of a server that was started several times, the settings are those of the last start."""
    starts, releases = list(_ARGUMENTS.finditer(text)), _RELEASE.findall(text)
    printed = [(each[1] or each[2]).strip() for each in starts]
    if len(set(printed)) > 1 or len({each.rstrip(".") for each in releases}) > 1:
        source.unread.append("the log has starts with other arguments or another release, and only the last is read")
    stats = [Stats(float(a) + float(b), int(c), int(d), float(e)) for a, b, c, d, e in _STATS.findall(text)]
    if text.count("generation throughput") > len(stats):
        source.unread.append("a line of statistics in the log is cut off or wrapped")
    error, troubles = _first_error(text), _WORKER_TROUBLE.findall(text)
    source.secrets |= secrets_in("\n".join([*printed[-1:], error]))
    return Log(
        keywords=_keywords(printed[-1], source) if printed else None,
        is_server=any(sign in text for sign in ("APIServer", "API server", "api_server", "'model_tag'", "'port'"))
        or any(each[2] for each in starts),
        release=releases[-1] if releases else "",
        numbers=_numbers(text[starts[-1].start() :] if len(starts) > 1 else text),
        stats=stats,
        worker_trouble=troubles[0] if troubles else "",
        served_after_trouble=bool(troubles and _STATS.search(text.rpartition(troubles[-1])[2])),
        error=error,
    )


def _numbers(text: str) -> dict[str, float]:
    found = {name: re.findall(pattern, text) for name, pattern in _NUMBERS.items()}
    # A drafter's length follows the target's. A default budget may be logged before the real one.
    texts = {name: each[0 if name == "max_model_len" else -1] for name, each in found.items() if each}
    return {name: min(float(each.replace(",", "")), 2**63) for name, each in texts.items()}


def _first_error(text: str) -> str:
    if not (failure := _FAILURE.search(text)):
        return ""
    exception = _EXCEPTION.search(text, failure.start())
    line = (exception[1] if exception else failure[0]).strip('" \n')
    # What follows a brace is most often a dump of settings or of a request.
    return line.partition("{")[0][:_LONGEST_QUOTE]


def _keywords(printed: str, source: Source) -> dict[str, Any]:
    try:
        tree = ast.parse(_OBJECT.sub(lambda each: each[1] or "None", printed), mode="eval")
    except SyntaxError:
        raise ValueError("the log's line of arguments is cut off or wrapped; paste it whole") from None
    keywords = Evaluator(source).value(tree.body)
    if not isinstance(keywords, dict):
        raise ValueError("the log's line of arguments holds no arguments")
    return keywords
