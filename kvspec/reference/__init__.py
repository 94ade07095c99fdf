"""One scheduler that keeps the whole contract on every config that it accepts.

request.py has the words. Then read scheduler.py: how a request is admitted, chunked, preempted and freed. It asks
limits.py how many tokens a request gets, and kv_cache.py for their blocks. results.py takes in what a step sampled,
and engine.py is the loop.

Three things come from outside this folder:

- The `Layout` is the limits in effect. Each of its cache groups knows the first position that a token reads
  (`first_read`), and the most blocks that one request holds (`bound`).
- spec/chunks.py cuts a chunk to the budget, the threshold and the model length, and ends it on a Mamba block's edge.
- `Outside` plays the connector and the grammar compiler from each request's script, and `Sequence` is the fake model.
  Neither decides anything.
"""
