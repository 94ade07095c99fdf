"""The vLLM adapter. `install` and `launch` run in kvspec's process; the rest runs in the worker."""
