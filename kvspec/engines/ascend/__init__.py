"""vllm-ascend: vLLM's adapter, with the plugin's scheduler classes and patches."""
