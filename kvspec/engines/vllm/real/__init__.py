"""vLLM's own GPU model runner and kernels, on a CPU under Triton's interpreter."""
