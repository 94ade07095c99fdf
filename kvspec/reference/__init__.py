"""One scheduler that keeps the whole contract on every config that it accepts.

Start with scheduler.py: how a request is admitted, chunked, preempted and freed. It asks limits.py how many tokens a
request gets, and kv_cache.py for their blocks. results.py takes in what a step sampled, and engine.py is the loop.
"""
