"""The real buckets of vllm-gaudi, in a worker process."""
