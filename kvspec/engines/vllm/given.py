"""The flags that a running vLLM is given for a config, for people to read."""

import re
import shlex
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from kvspec.engines.names import EngineName
from kvspec.engines.vllm.flags import FLAG_NAMES, command_line
from kvspec.spec.config import Config
from kvspec.spec.engine import Backend
from kvspec.spec.scenario import Scenario
from kvspec.spec.sizes import fitted
from kvspec.spec.trace import NotStarted


@dataclass(frozen=True)
class _Offered:
    """The flags of a release, which only its worker knows."""

    backend: Backend
    engine: EngineName

    def __contains__(self, flag: object) -> bool:
        # A missing flag is reported before parsing, and the bad number ends the attempt there.
        arguments = {str(flag): "", FLAG_NAMES["max_running"]: "none"}
        outcome = self.backend.run(Scenario(fitted(Config(engine_args=arguments), self.engine.plugin.sizes), ()))
        return not (isinstance(outcome, NotStarted) and outcome.verdict == "unsupported")


def flags_given(backend: Backend, config: Config, engine: EngineName) -> list[str]:
    """Quoted for a shell, with a placeholder for each folder that stands in for a model."""
    with TemporaryDirectory() as folder, chdir(folder):
        flags, stand_in = (
            command_line(config, engine, _Offered(backend, engine)),
            re.escape(str(Path.cwd())) + r"/[\w-]+",
        )
    flags.append(f"{FLAG_NAMES['block_size']}={config.block_size}")
    pairs = (re.sub(stand_in, "MODEL", flag).split("=", 1) for flag in flags)
    return [shlex.join(pair) for pair in pairs if pair[0] != "--tokenizer"]
