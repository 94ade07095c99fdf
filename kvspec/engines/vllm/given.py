"""The flags that a running vLLM is given for a config, for people to read."""

import re
import shlex

from kvspec.engines.client import Worker
from kvspec.engines.vllm.flags import FLAG_NAMES
from kvspec.spec.config import Config
from kvspec.spec.engine import Backend

_STAND_IN = r'/[^"]*/(model|whisper)-[0-9a-f]{16}'


def flags_given(backend: Backend, config: Config) -> list[str]:
    """Quoted for a shell, with a placeholder for each folder that stands in for a model."""
    assert isinstance(backend, Worker)
    flags = backend.ask(config) | {FLAG_NAMES["block_size"]: str(config.block_size)}
    del flags["--tokenizer"]
    return [shlex.join([flag, re.sub(_STAND_IN, "MODEL", value)]) if value else flag for flag, value in flags.items()]
