"""Real engines: naming them, installing releases, and driving them in a worker process."""
