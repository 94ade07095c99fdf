"""vllm-gaudi: its bucketing code, and its scheduler class on vLLM."""
