"""Not vllm-gaudi: a toy with its calls, for testing the adapter."""

raise ImportError("the real package needs a device here")
