"""vLLM calls this entry point while it is still importing itself, so it imports none of vLLM."""

import os

PLATFORM_VARIABLE = "KVSPEC_PLATFORM"


def register() -> str:
    return os.environ.get(PLATFORM_VARIABLE) or "kvspec.engines.vllm.platform.NeutralPlatform"
