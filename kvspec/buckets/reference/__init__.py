"""kvspec's own buckets, and its profiles of vllm-gaudi."""
