"""vLLM calls this entry point while it is still importing itself, so it imports nothing."""


def register() -> str:
    return "kvspec.engines.vllm.platform.NeutralPlatform"
