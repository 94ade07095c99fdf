"""What a server's log says of its launch, and of how it was doing."""

import ast
import re
from dataclasses import dataclass, field
from typing import Any

from kvspec.lint.launches.python import Evaluator

_LEVEL = r"\b(?:DEBUG|INFO|WARNING|ERROR|CRITICAL)"
LOG_LINE = re.compile(rf"^.{{0,200}}?(?:{_LEVEL} \d\d-\d\d \d\d:|{_LEVEL}:  |\(\w+ pid=\d+\)).*", re.MULTILINE)

_ARGUMENTS = re.compile(r"non-default args: (\{.*)|args: (Namespace\(.*)")
_OBJECT = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|<[^<>]*>""")
"""An object that prints in angle brackets, outside any string."""
_RELEASE = re.compile(r"(?:vLLM (?:API )?server version |LLM engine \(v|█ +version )(\d[\w.+]*)")
_STATS = re.compile(
    r"prompt throughput: ([\d.]+) tokens/s, Avg generation throughput: ([\d.]+) tokens/s, Running: (\d+) reqs,"
    r".*?(?:Waiting|Pending): (\d+) reqs,.*?KV cache usage: ([\d.]+)%"
)
_WORKER_TROUBLE = re.compile(
    r"No available shared memory broadcast block found|RPC call to \w+ timed out|collective operation timeout"
    r"|Worker proc \S+ died unexpectedly|CUDA error|CUDA out of memory"
)
_NUMBERS = {
    "max_model_len": r"Using max model len (\d+)",
    "token_budget": r"Chunked prefill is enabled with max_num_batched_tokens=(\d+)",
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


@dataclass
class Log:
    keywords: dict[str, Any] | None = None
    is_server: bool = True
    release: str = ""
    numbers: dict[str, float] = field(default_factory=dict)
    """By the names in `_NUMBERS`."""
    stats: list[Stats] = field(default_factory=list)
    worker_trouble: str = ""
    starts: int = 0


def read_log(text: str) -> Log:
    """Of a server that was started several times, the last start."""
    starts = list(_ARGUMENTS.finditer(text))
    log = Log(release=[*[""], *_RELEASE.findall(text)][-1], starts=len(starts))
    if starts:
        log.keywords = _keywords(starts[-1][1] or starts[-1][2])
        log.is_server = bool(re.search(r"APIServer|API server|api_server|'model_tag'|'port'|Namespace\(", text))
    latest = text[starts[-1].start() :] if len(starts) > 1 else text
    for name, pattern in _NUMBERS.items():
        if found := re.findall(pattern, latest):
            # A drafter's length follows the target's. A default budget may be logged before the real one.
            log.numbers[name] = float(found[0 if name == "max_model_len" else -1].replace(",", ""))
    for prompt, output, running, waiting, usage in _STATS.findall(latest):
        log.stats.append(Stats(float(prompt) + float(output), int(running), int(waiting), float(usage)))
    log.worker_trouble = next(iter(_WORKER_TROUBLE.findall(latest)), "")
    return log


def _keywords(printed: str) -> dict[str, Any]:
    try:
        tree = ast.parse(_OBJECT.sub(lambda each: each[1] or "None", printed).strip(), mode="eval")
    except SyntaxError:
        raise ValueError("the log's line of arguments is cut off or wrapped; paste it whole") from None
    keywords = Evaluator({}).value(tree.body)
    if not isinstance(keywords, dict):
        raise ValueError("the log's line of arguments holds no arguments")
    return keywords
